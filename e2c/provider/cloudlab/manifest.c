#include "cloudlab.h"

#include "e2c/base/text.h"

#include <libxml/parser.h>
#include <limits.h>
#include <string.h>

#define EACH_CHILD(child, parent, name)                                                            \
    for (const xmlNode *child = find_next_element((parent)->children, name); child;                \
         (child) = find_next_element((child)->next, name))

static const xmlNode *find_next_element(const xmlNode *node, const char *name)
{
    while (node && (node->type != XML_ELEMENT_NODE || !text_equal((const char *)node->name, name)))
        node = node->next;
    return node;
}

static const char *get_attribute(const xmlNode *node, const char *name)
{
    for (const xmlAttr *property = node ? node->properties : nullptr; property;
         property = property->next) {
        if (!property->ns && property->children && text_equal((const char *)property->name, name))
            return (const char *)property->children->content;
    }
    return nullptr;
}

/* Returns a map from each interface's client_id to its link's client_id. */
static struct value *read_links(const xmlNode *root)
{
    struct value *links = value_map();
    EACH_CHILD(link, root, "link")
    {
        EACH_CHILD(member, link, "interface_ref")
        map_set(links, get_attribute(member, "client_id") ?: "",
                value_string(get_attribute(link, "client_id")));
    }
    return links;
}

static struct value *read_logins(const xmlNode *node)
{
    struct value *logins = value_map();
    EACH_CHILD(services, node, "services")
    {
        EACH_CHILD(login, services, "login")
        {
            const char *user = get_attribute(login, "username");
            const char *host = get_attribute(login, "hostname");
            if (user && host)
                map_set(logins, user,
                        value_printf("%s:%s", host, get_attribute(login, "port") ?: "22"));
        }
    }
    return logins;
}

static struct value *read_ports(const xmlNode *node, const struct value *links)
{
    struct value *ports = value_list();
    EACH_CHILD(interface, node, "interface")
    {
        const char *address =
            get_attribute(find_next_element(interface->children, "ip"), "address");
        const char *link = map_get_text(links, get_attribute(interface, "client_id") ?: "");
        if (address)
            list_add(ports,
                     MAP({"address", value_string(address)}, {"link", value_string(link ?: "")}));
    }
    return ports;
}

/* One cluster's manifest may repeat another's nodes, without their details. */
static void read_machines(const xmlNode *root, struct value *machines)
{
    autovalue struct value *links = read_links(root);
    EACH_CHILD(node, root, "node")
    {
        const char *name = get_attribute(node, "client_id");
        const char *control = get_attribute(find_next_element(node->children, "host"), "ipv4");
        autovalue struct value *logins = read_logins(node);
        if (name && value_get_count(logins) && (control || !map_get(machines, name)))
            map_set(machines, name,
                    MAP({"logins", value_ref(logins)}, {"control", value_string(control)},
                        {"ports", read_ports(node, links)}));
    }
}

/* Errors never quote `xml`, which contains a password. */
int manifest_read(const char *xml, size_t length, struct value *machines, struct error *err)
{
    if (length > INT_MAX || memmem(xml, length, "<!DOCTYPE", strlen("<!DOCTYPE")))
        return error_set(err, "the manifest has a DOCTYPE or is too large, unlike CloudLab's");
    xmlDoc *document = xmlReadMemory(xml, (int)length, nullptr, "UTF-8",
                                     XML_PARSE_NONET | XML_PARSE_NOERROR | XML_PARSE_NOWARNING);
    const xmlNode *root = document ? find_next_element(document->children, "rspec") : nullptr;
    if (root)
        read_machines(root, machines);
    xmlFreeDoc(document);
    return root ? 0 : error_set(err, "the manifest is not well-formed XML with an <rspec> root");
}
