/* Ranks changed packages by their likely effect on results. */
#include "diff.h"

#include "e2c/base/text.h"

#include <fnmatch.h>
#include <string.h>

/* The kernel, compilers, language runtimes and the libraries that most experiments use. */
static const char runtime_packages[] =
    "@(linux-image-*|kernel?(-core)|libc6|glibc|libstdc++?(6)|libgomp?(1)|@(gcc|g++|gfortran|clang)"
    "?(-+([0-9]))|python3?(.+([0-9]))|openjdk-*|java-*|nodejs|*openmpi*|*mpich*|libucx*|libfabric*|"
    "rdma-core|libibverbs*|*blas*|openssl|libssl*|iproute?(2)|docker?(.io|-ce)|containerd*|"
    "nvidia-driver*|cuda*)";

static void add_words(struct value *words, const struct value *document)
{
    static const char word_characters[] = "abcdefghijklmnopqrstuvwxyz0123456789+-._";
    LIST_EACH (item, document)
        add_words(words, item);
    MAP_EACH (each, document)
        add_words(words, each->value);
    for (const char *cursor = value_get_text(document);
         cursor && *(cursor += strcspn(cursor, word_characters));) {
        size_t length = strspn(cursor, word_characters);
        map_put(words, value_bytes(cursor, length), value_null());
        cursor += length;
    }
}

struct value *packages_read_scenario_words(const struct side *side)
{
    static const char *const files[] = {"workflow.yaml", "workflow.yml", "layers_services.yaml",
                                        "layers_services.yml"};
    struct value *words = value_map();
    for (size_t i = 0; i < ARRAY_LEN(files); i++) {
        autovalue struct value *document = read_yaml_within(side->provenance->scenario, files[i]);
        add_words(words, document);
    }
    return words;
}

enum package_relevance package_get_relevance(const char *name, const struct value *scenario_words)
{
    autofree char *base_name = xstrndup(name, strcspn(name, ":"));
    if (map_get(scenario_words, base_name))
        return PACKAGE_NAMED;
    return fnmatch(runtime_packages, base_name, FNM_EXTMATCH) == 0 ? PACKAGE_RUNTIME
                                                                   : PACKAGE_MINOR;
}
