/* Classifies names and values as secrets. */
#include "e2c/base/secret.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <ctype.h>
#include <fnmatch.h>
#include <string.h>
#include <sys/stat.h>

enum { MIN_LENGTH = 6, MIN_WORD_LENGTH = 9, MIN_NUMBER_LENGTH = 20, MIN_BASE64_KEY_LENGTH = 20 };

/* Converts "registryPassword" to "_registry_password", and "X-Api-Key" to "_x_api_key". */
static char *to_snake_case(const char *name)
{
    struct buffer words = {0};
    buffer_add_char(&words, '_');
    for (const char *cursor = name; *cursor && !text_equal(cursor, "?");
         cursor++) { /* as in --set NAME?=VALUE */
        if (cursor > name && isupper((unsigned char)*cursor) && islower((unsigned char)cursor[-1]))
            buffer_add_char(&words, '_');
        buffer_add_char(&words, (char)(isalnum((unsigned char)*cursor) ? tolower(*cursor) : '_'));
    }
    return buffer_steal(&words);
}

static bool ends_with_any(const char *text, const char *const *suffixes)
{
    size_t length = strlen(text);
    for (; *suffixes; suffixes++) {
        size_t size = strlen(*suffixes);
        if (size <= length && text[length - size] == **suffixes &&
            memcmp(text + length - size, *suffixes, size) == 0)
            return true;
    }
    return false;
}

static const char *const plurals[] = {"passwords", "_api_keys", nullptr};

enum name_class { NAME_NOT_SECRET, NAME_LIKELY_SECRET, NAME_CERTAIN_SECRET };

/* "pass" and "pw" are ambiguous, so the preceding word decides. */
static enum name_class classify_abbreviation(char *words)
{
    static const char *const prefixes[] = {
        "_db",    "_database", "_become",  "_sudo",  "_su",    "_ssh",      "_admin",
        "_root",  "_user",     "_login",   "sql",    "_pg",    "_postgres", "_mariadb",
        "_redis", "_mongo",    "_mqtt",    "_smtp",  "_mail",  "_ftp",      "_ldap",
        "_bind",  "_registry", "_docker",  "_vault", "_store", "_keystore", "_auth",
        "_api",   "_default",  "_ansible", "_ipmi",  "_vnc",   "_wifi",     nullptr};
    static const char *const others[] = {
        "_first", "_second", "_last",    "_next",    "_single",   "_multi",  "_per",
        "_low",   "_high",   "_band",    "_forward", "_backward", "_render", "_compiler",
        "_opt",   "_llvm",   "_proxy",   "_fastcgi", "_uwsgi",    "_grpc",   "_test",
        "_tests", "_warmup", "_current", "_old",     nullptr};
    *strrchr(words, '_') = '\0';
    return ends_with_any(words, prefixes) ? NAME_CERTAIN_SECRET
           : ends_with_any(words, others) ? NAME_NOT_SECRET
                                          : NAME_LIKELY_SECRET;
}

/* Removes the last word of a name such as DB_PASSWORD_PROD or API_KEY_2. Returns whether it did. */
static bool remove_qualifier(char *words)
{
    static const char *const qualifiers[] = {
        "_prod",  "_production", "_dev",    "_staging", "_test", "_old", "_new",
        "_value", "_b64",        "_base64", "_admin",   "_root", nullptr};
    char *end = strchr(words, '\0');
    if (ends_with_any(words, qualifiers)) {
        end = strrchr(words, '_');
    } else if (isdigit((unsigned char)end[-1])) {
        while (end > words && (isdigit((unsigned char)end[-1]) || end[-1] == '_'))
            end--;
    }
    bool is_qualified = *end != '\0';
    *end = '\0';
    return is_qualified;
}

static enum name_class classify_name(const char *name)
{
    static const char *const non_secret_suffixes[] = {
        "_update_password", "nopasswd",    "_eos_token",     "_bos_token",        "_pad_token",
        "_unk_token",       "_sep_token",  "_cls_token",     "_mask_token",       "_stop_token",
        "_start_token",     "_end_token",  "_eot_token",     "_per_token",        "_first_token",
        "_next_token",      "_last_token", "_special_token", "_unexpected_token", nullptr};
    static const char *const certain[] = {
        "password", "passwd",    "passphrase", "_api_key",    "apikey",      "_secret_key",
        "secret",   "secretkey", "_sshpass",   "_dbpass",     "requirepass", "_secret_access_key",
        "_rootpw",  "_bindpw",   "storepass",  "_masterauth", nullptr};
    /* These also name paths, counts and a language model's special tokens. */
    static const char *const likely_suffixes[] = {"token",
                                                  "_creds",
                                                  "_github_pat",
                                                  "_gh_pat",
                                                  "_gitlab_pat",
                                                  "_git_pat",
                                                  "_ext_pat",
                                                  "_psk",
                                                  "_subscription_key",
                                                  "_wandb_key",
                                                  "_openai_key",
                                                  "_stripe_key",
                                                  "_erlang_cookie",
                                                  "_access_key",
                                                  "_private_key",
                                                  "_auth_key",
                                                  "_license_key",
                                                  "_credentials",
                                                  "_credential",
                                                  "_authorization",
                                                  "_auth",
                                                  "_account_key",
                                                  "_encryption_key",
                                                  "_master_key",
                                                  "_signing_key",
                                                  "_secret_key_base",
                                                  "_app_key",
                                                  "_client_key_data",
                                                  nullptr};
    static const char *const abbreviations[] = {"_pass", "_pwd", "_pw", nullptr};
    autofree char *words = to_snake_case(name);
    bool is_qualified = remove_qualifier(words);
    if (ends_with_any(words, non_secret_suffixes))
        return NAME_NOT_SECRET;
    if (is_qualified)
        return ends_with_any(words, certain) || text_ends_with(words, "_token") ? NAME_LIKELY_SECRET
                                                                                : NAME_NOT_SECRET;
    if (ends_with_any(words, certain))
        return NAME_CERTAIN_SECRET;
    if (ends_with_any(words, abbreviations))
        return classify_abbreviation(words);
    return ends_with_any(words, likely_suffixes) || ends_with_any(words, plurals)
               ? NAME_LIKELY_SECRET
               : NAME_NOT_SECRET;
}

bool secret_name_is_certain(const char *name)
{
    return classify_name(name) == NAME_CERTAIN_SECRET;
}

bool secret_name_suggests(const char *name)
{
    return name && classify_name(name) != NAME_NOT_SECRET;
}

const char *secret_get_member_name(const char *outer, const char *key)
{
    autofree char *words = outer ? to_snake_case(outer) : nullptr;
    return words && ends_with_any(words, plurals) && !secret_name_suggests(key) ? outer : key;
}

bool secret_is_distinctive(const char *value)
{
    static const char *const units[] = {"",  "s",  "ms", "us", "ns",   "%",
                                        "B", "kB", "MB", "GB", nullptr};
    size_t length = strlen(value);
    size_t letters = 0;
    for (const char *cursor = value; *cursor; cursor++)
        letters += isalpha((unsigned char)*cursor) != 0;
    size_t digits = strspn(value, "0123456789.+-eE");
    if (digits > 0 && text_is_one_of(value + digits + (value[digits] == ' '), units))
        return length >= MIN_NUMBER_LENGTH;
    return length >= (letters == length ? MIN_WORD_LENGTH : MIN_LENGTH) &&
           !strstr(SECRET_MASK, value) && !strstr(value, SECRET_MASK);
}

/* A base64 key may also start with a slash, but a path rarely has that many capitals. */
static bool looks_like_path(const char *value)
{
    size_t length = strlen(value), upper_count = 0;
    for (const char *cursor = value; *cursor; cursor++)
        upper_count += isupper((unsigned char)*cursor) != 0;
    bool is_base64 =
        length >= MIN_BASE64_KEY_LENGTH && !strpbrk(value, "._- ") && upper_count >= length / 4;
    return strchr("/~.", value[0]) && !is_base64;
}

bool secret_is_named(const char *name, const char *value)
{
    if (!name || !value || !*value)
        return false;
    enum name_class name_class = classify_name(name);
    if (name_class == NAME_NOT_SECRET || strstr(value, "{{") || strstr(value, "{%"))
        return false;
    if (name_class == NAME_CERTAIN_SECRET)
        return true;
    /* As in `auth: client-certificate` or `sort_pass: by_column`, which name a method. */
    autofree char *words = to_snake_case(name);
    if (ends_with_any(words, (const char *const[]){"_auth", "_pass", "_pw", nullptr}) &&
        !strpbrk(value, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ:("))
        return false;
    return text_equal(value, SECRET_MASK) ||
           (secret_is_distinctive(value) && !strchr("<[", value[0]) && !looks_like_path(value));
}

bool is_credentials_file(const char *path)
{
    static const char patterns[] =
        "*/"
        "@(?([._])netrc|?(.)pgpass|pgpass.conf|.pypirc|.curlrc|.git-credentials|.python-grid5000."
        "yaml|"
        ".e2c_env|.vault-token|.vault_pass?(.txt)|?(.)htpasswd|id_@(rsa|dsa|ecdsa|ed25519)|"
        "kaggle.json|*accessKeys.csv|?(*_)credentials.csv|.aws/credentials|.docker/"
        "config.json|.kube/config)";
    static const char *const suffixes[] = {".jwt", ".p12", ".pfx", ".keytab", ".ppk", nullptr};
    autofree char *parent = path_get_parent(path);
    autofree char *tail = xasprintf("/%s/%s", path_get_basename(parent), path_get_basename(path));
    return fnmatch(patterns, tail, FNM_EXTMATCH) == 0 || ends_with_any(path, suffixes) ||
           text_starts_with(path, ".gnupg/") || strstr(path, "/.gnupg/");
}

bool path_looks_private(const char *path)
{
    struct stat status;
    return stat(path, &status) < 0 || !(status.st_mode & S_IROTH) || strstr(path, "/.") ||
           fnmatch("*@(key|token|secret|passw|credential)*", path_get_basename(path),
                   FNM_EXTMATCH | FNM_CASEFOLD) == 0;
}
