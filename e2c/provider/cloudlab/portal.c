#include "cloudlab.h"

#include "../http.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

#define TOKEN_HINT                                                                                 \
    "download one from the portal's user menu, and set PORTAL_TOKEN or save it as ~/cloudlab.jwt"

enum { TOKEN_LIMIT = 16384, CHANGE_TIMEOUT_S = 180 };

const char *portal_get_url(void)
{
    const char *address = getenv("PORTAL_HTTP");
    return address && *address ? address : "https://boss.emulab.net:43794";
}

char *portal_read_token(const char *file, struct error *err)
{
    autobuffer struct buffer text = {0};
    autofree char *default_path = path_expand_home("~/cloudlab.jwt");
    const char *variable = getenv("PORTAL_TOKEN");
    if (!file && variable && *variable)
        buffer_add_text(&text, variable);
    else if (file_read(file ? file : default_path, TOKEN_LIMIT, &text, err) < 0)
        error_wrap(err, "there is no CloudLab token");
    autofree char *token = text_trim(buffer_get_text(&text));
    size_t length = 0;
    while (isgraph((unsigned char)token[length]))
        length++;
    if (length > 0 && !token[length])
        return STEAL(token);
    if (!err->message)
        error_set(err, "the CloudLab token is not one word of text");
    error_hint(err, TOKEN_HINT);
    err->code = ENOKEY;
    return nullptr;
}

struct value *portal_call(const struct cloudlab_state *state, const char *method, const char *path,
                          struct value *body, struct error *err)
{
    autovalue struct value *owned_body = body;
    autofree char *token = portal_read_token(state->token_path, err);
    if (!token)
        return nullptr;
    const char *base = state->portal_address ?: portal_get_url();
    autofree char *url =
        xasprintf("%.*s%s", (int)strlen(base) - (int)text_ends_with(base, "/"), base, path);
    struct http_client client = {
        .ca_path = getenv("SSL_CERT_FILE"), .token_header = "X-Api-Token", .token = token};
    autobuffer struct buffer error_body = {0};
    struct http_request request = {
        .method = method, .url = url, .json = owned_body, .error_body = &error_body};
    if (!text_equal(method, "GET"))
        request.timeout_s = CHANGE_TIMEOUT_S;
    struct value *reply = http_request_json(&client, &request, err);
    if (strcasestr(buffer_get_text(&error_body), "busy"))
        error_set_kind(err, ERROR_TESTBED_BUSY);
    if (!reply && err->code == EACCES)
        error_hint(err, "check the project; if the token is two months old, " TOKEN_HINT);
    return reply;
}

char *portal_get_experiment_path(const struct cloudlab_state *state, const char *rest)
{
    autovalue struct value *parts =
        text_split(state->experiment_id ?: state->experiment_name ?: "", ',');
    autovalue struct value *escaped = value_list();
    LIST_EACH (part, parts) {
        autofree char *text = http_escape(value_get_text(part));
        list_add(escaped, value_string(text));
    }
    autofree char *id = text_join(escaped, ",");
    return xasprintf("/experiments/%s%s", id, rest);
}
