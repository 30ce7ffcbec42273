#include "keys.h"

#include "key_agent.h"
#include "prompt.h"

#include "e2c/base/digest.h"
#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <errno.h>
#include <string.h>

enum { PASSPHRASE_TRIES = 3 };

struct key_file {
    char *path;
    ssh_key private_key; /* NULL while a passphrase locks it, or when it cannot be read */
    ssh_key public_key;  /* NULL if it is unknown */
    ssh_key certified;   /* the private key with its certificate, if it has one */
    bool is_locked;
    bool was_prompted;
    struct key_file *next;
};

/* One credential to try: a key file, or a key in ssh-agent. */
struct candidate {
    const char *name; /* interned */
    struct key_file *file;
    bool with_certificate;
    const struct value *agent_key;
};

struct candidates {
    struct candidate *items;
    size_t count;
};

/* Files are read, and passphrases prompted for, once for all nodes. */
static struct key_file *key_files;

/* A deployment's nodes usually accept the same key, so this one is tried first. */
static const char *last_accepted;

static int mark_key_locked(const char *, char *, size_t, int, int, void *context)
{
    ((struct key_file *)context)->is_locked = true;
    return -1;
}

static void load_certificate(struct key_file *file, const char *passphrase)
{
    autofree char *path = xasprintf("%s-cert.pub", file->path);
    ssh_key certificate = nullptr;
    if (ssh_pki_import_cert_file(path, &certificate) == SSH_OK &&
        ssh_pki_import_privkey_file(file->path, passphrase, mark_key_locked, file,
                                    &file->certified) == SSH_OK)
        ssh_pki_copy_cert_to_privkey(certificate, file->certified);
    ssh_key_free(certificate);
}

[[nodiscard]] static bool load_private_key(struct key_file *file, const char *passphrase)
{
    if (ssh_pki_import_privkey_file(file->path, passphrase, mark_key_locked, file,
                                    &file->private_key) != SSH_OK)
        return false;
    file->is_locked = false;
    load_certificate(file, passphrase);
    return true;
}

static struct key_file *get_key_file(const char *path)
{
    for (struct key_file *file = key_files; file; file = file->next)
        if (text_equal(file->path, path))
            return file;
    struct key_file *file = xmalloc(sizeof *file);
    *file = (struct key_file){.path = xstrdup(path), .next = key_files};
    key_files = file;
    autofree char *public_path = xasprintf("%s.pub", path);
    /* IdentityFile may name a public key, to pick one of the agent's. */
    if (load_private_key(file, nullptr))
        ssh_pki_export_privkey_to_pubkey(file->private_key, &file->public_key);
    else if (ssh_pki_import_pubkey_file(path, &file->public_key) != SSH_OK)
        ssh_pki_import_pubkey_file(public_path, &file->public_key);
    return file;
}

static void unlock_key_file(struct key_file *file, const struct route *route)
{
    autofree char *question = xasprintf("Passphrase for %s: ", file->path);
    for (int i = 0; i < PASSPHRASE_TRIES && file->is_locked && !file->was_prompted; i++) {
        autofree char *passphrase = prompt_read_answer(route, true, question);
        if (!passphrase || !passphrase[0])
            break;
        (void)load_private_key(file, passphrase);
        explicit_bzero(passphrase, strlen(passphrase));
    }
    file->was_prompted = true;
}

/* Choosing */

static char *encode_key(const struct value *key)
{
    struct buffer encoded = {0};
    base64_add_encoded(&encoded, key->string.text, key->string.length);
    return buffer_steal(&encoded);
}

static const struct value *find_in_agent(const struct value *agent_keys, ssh_key public_key)
{
    autofree char *requested = nullptr;
    if (!public_key || ssh_pki_export_pubkey_base64(public_key, &requested) != SSH_OK)
        return nullptr;
    LIST_EACH (key, agent_keys) {
        autofree char *encoded = encode_key(key);
        if (text_equal(encoded, requested))
            return key;
    }
    return nullptr;
}

static void add_candidate(struct candidates *list, struct candidate candidate)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->items[i].name == candidate.name ||
            (candidate.agent_key && list->items[i].agent_key == candidate.agent_key))
            return;
    *APPEND(list->items, list->count) = candidate;
    if (candidate.name == last_accepted) {
        memmove(list->items + 1, list->items, (list->count - 1) * sizeof candidate);
        list->items[0] = candidate;
    }
}

static void add_file(struct candidates *list, struct key_file *file, const struct value *agent_keys)
{
    if (file->certified) {
        autofree char *name = xasprintf("%s-cert.pub", file->path);
        add_candidate(list, (struct candidate){text_intern(name), file, .with_certificate = true});
    }
    const struct value *agent_key = find_in_agent(agent_keys, file->public_key);
    if (file->private_key || agent_key)
        add_candidate(list,
                      (struct candidate){text_intern(file->path), file, .agent_key = agent_key});
}

static struct value *list_identity_paths(const struct route *route)
{
    static const char *const defaults[] = {"~/.ssh/id_ed25519",  "~/.ssh/id_ecdsa",
                                           "~/.ssh/id_rsa",      "~/.ssh/id_ed25519_sk",
                                           "~/.ssh/id_ecdsa_sk", nullptr};
    struct value *paths = config_get_paths(route->settings, "identityfile", defaults);
    if (route->identity)
        list_insert(paths, 0, value_string(route->identity));
    return paths;
}

/* Order: the unencrypted or loaded files, then ssh-agent's other keys, then the encrypted files. */
static void collect_candidates(struct candidates *list, const struct route *route,
                               const struct value *agent_keys)
{
    autovalue struct value *paths = list_identity_paths(route);
    LIST_EACH (path, paths)
        add_file(list, get_key_file(value_get_text(path)), agent_keys);
    if (!config_equals(route->settings, "identitiesonly", "yes")) {
        for (size_t i = 0; i < value_get_count(agent_keys); i++) {
            autofree char *name = xasprintf("ssh-agent's key %zu", i + 1);
            add_candidate(
                list, (struct candidate){text_intern(name), .agent_key = list_get(agent_keys, i)});
        }
    }
    LIST_EACH (path, paths) {
        struct key_file *file = get_key_file(value_get_text(path));
        if (file->is_locked)
            add_candidate(list, (struct candidate){text_intern(file->path), file});
    }
}

/* Authentication. These return SSH_AUTH_* codes; SSH_AUTH_ERROR is -1. */

[[nodiscard]] static int send_key(struct login *login, ssh_key key, bool signs, struct error *err)
{
    for (;;) {
        int auth_result = signs ? ssh_userauth_publickey(login->session, nullptr, key)
                                : ssh_userauth_try_publickey(login->session, nullptr, key);
        if (auth_result == SSH_AUTH_ERROR)
            return login_set_error(login, err);
        if (auth_result != SSH_AUTH_AGAIN)
            return auth_result;
        if (login_wait(login, err) < 0)
            return SSH_AUTH_ERROR;
    }
}

[[nodiscard]] static int offer_file(struct login *login, const struct route *route,
                                    const struct candidate *candidate, struct error *err)
{
    struct key_file *file = candidate->file;
    if (file->is_locked) {
        /* Prompt for a passphrase only if the server would accept the key. */
        autofree char *certificate = xasprintf("%s-cert.pub", file->path);
        if (file->public_key && !path_exists(certificate)) {
            int auth_result = send_key(login, file->public_key, false, err);
            if (auth_result != SSH_AUTH_SUCCESS)
                return auth_result;
        }
        unlock_key_file(file, route);
        if (file->is_locked) {
            error_hint(err, "%s needs its passphrase: load it with ssh-add, or use a terminal",
                       file->path);
            return SSH_AUTH_DENIED;
        }
        int auth_result =
            file->certified ? send_key(login, file->certified, true, err) : SSH_AUTH_DENIED;
        if (auth_result != SSH_AUTH_DENIED)
            return auth_result;
    }
    return send_key(login, candidate->with_certificate ? file->certified : file->private_key, true,
                    err);
}

static int set_login_error(struct login *login, const struct route *route,
                           const struct value *rejected_keys, struct error *err)
{
    autofree char *hint = STEAL(err->hint);
    autofree char *tried = text_join(rejected_keys, ", ");
    if (value_get_count(rejected_keys) == 0) {
        autovalue struct value *paths = list_identity_paths(route);
        autofree char *searched_paths = text_join(paths, ", ");
        error_set(err, "there is no key to log in with (looked in ssh-agent and for %s)",
                  searched_paths);
    } else {
        error_set(err, "the login was refused (tried %s)", tried);
    }
    err->code = EACCES;
    int methods = ssh_userauth_list(login->session, nullptr);
    if (hint)
        return error_hint(err, "%s", hint);
    if (methods && !(methods & SSH_AUTH_METHOD_PUBLICKEY))
        return error_hint(
            err,
            "the server requires more than a key, and e2c supports only public key authentication");
    return error_hint(err, "check the account's name, and install your key with ssh-copy-id or "
                           "name it with IdentityFile");
}

[[nodiscard]] static int offer_candidates(struct login *login, const struct route *route,
                                          const struct candidates *list, const char *agent_socket,
                                          struct value *rejected_keys, struct error *err)
{
    for (const struct candidate *candidate = list->items; candidate < list->items + list->count;
         candidate++) {
        if (list_has_text(rejected_keys, candidate->name))
            continue;
        bool uses_agent =
            !candidate->file || (candidate->agent_key && !candidate->file->private_key);
        int auth_result = uses_agent
                              ? key_agent_offer(login, agent_socket, candidate->agent_key, err)
                              : offer_file(login, route, candidate, err);
        if (auth_result == SSH_AUTH_SUCCESS) {
            last_accepted = candidate->name;
            error_clear(err);
            return 0;
        }
        bool hit_max_tries = auth_result == SSH_AUTH_ERROR && err->kind == ERROR_TOO_MANY_KEYS;
        if (auth_result == SSH_AUTH_ERROR && !hit_max_tries)
            return -1;
        list_add(rejected_keys, value_string(candidate->name));
        if (hit_max_tries) {
            err->code = EAGAIN;
            return -1;
        }
    }
    return set_login_error(login, route, rejected_keys, err);
}

int keys_log_in(struct login *login, const struct route *route, struct value *rejected_keys,
                struct error *err)
{
    autofree char *agent_socket = key_agent_get_socket_path(route);
    autovalue struct value *agent_keys = agent_socket ? key_agent_list(agent_socket) : nullptr;
    struct candidates list = {0};
    collect_candidates(&list, route, agent_keys);
    int result = offer_candidates(login, route, &list, agent_socket, rejected_keys, err);
    free(list.items);
    return result;
}
