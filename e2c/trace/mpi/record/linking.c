#include "linking.h"

#include "../../bytes.h"
#include "recorder.h"

#include "e2c/base/files.h"
#include "e2c/base/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <inttypes.h>
#include <link.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#ifdef OPEN_MPI
static const bool IS_FOR_OPEN_MPI = true;
#else
static const bool IS_FOR_OPEN_MPI = false;
#endif

struct module {
    const char *path;
    uintptr_t base;
    const Elf64_Dyn *dynamic;
    uintptr_t relro_start, relro_end; /* the RELRO range, read-only after loading */
};

struct modules {
    struct module *all;
    size_t count;
};

static void *to_pointer(uintptr_t address)
{
    return (void *)address; /* NOLINT(performance-no-int-to-ptr): the loader gives numbers */
}

static uintptr_t get_page_start(uintptr_t address)
{
    return address & ~((uintptr_t)getpagesize() - 1);
}

static int add_module(struct dl_phdr_info *info, size_t, void *context)
{
    struct modules *modules = context;
    struct module *module = APPEND(modules->all, modules->count);
    *module = (struct module){info->dlpi_name, info->dlpi_addr};
    for (size_t i = 0; i < info->dlpi_phnum; i++) {
        const Elf64_Phdr *segment = &info->dlpi_phdr[i];
        uintptr_t start = module->base + segment->p_vaddr;
        if (segment->p_type == PT_DYNAMIC)
            module->dynamic = to_pointer(start);
        if (segment->p_type == PT_GNU_RELRO) {
            module->relro_start = get_page_start(start);
            module->relro_end = get_page_start(start + segment->p_memsz);
        }
    }
    return 0;
}

static struct module *list_modules(size_t *count)
{
    struct modules modules = {0};
    dl_iterate_phdr(add_module, &modules);
    *count = modules.count;
    return modules.all;
}

static uintptr_t get_dynamic_value(const struct module *module, Elf64_Sxword tag)
{
    for (const Elf64_Dyn *entry = module->dynamic; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == tag)
            return entry->d_un.d_val;
    }
    return 0;
}

/* Only some loaders add the base address to these entries. */
static const void *get_dynamic_table(const struct module *module, Elf64_Sxword tag)
{
    uintptr_t address = get_dynamic_value(module, tag);
    return to_pointer(address < module->base ? module->base + address : address);
}

static void set_slot(const struct module *module, uintptr_t slot, void *target)
{
    void *page = to_pointer(get_page_start(slot));
    bool is_sealed = slot >= module->relro_start && slot < module->relro_end;
    if (*(void **)to_pointer(slot) == target)
        return;
    if (is_sealed && mprotect(page, 1, PROT_READ | PROT_WRITE) < 0)
        recorder_abort("cannot attach to %s: %s", module->path, strerror(errno));
    *(void **)to_pointer(slot) = target;
    if (is_sealed)
        mprotect(page, 1, PROT_READ);
}

/* Rebinds each import of `module` to the result of `choose`, unless that is NULL. */
static void rebind_imports(const struct module *module, void *(*choose)(const char *name))
{
    static const Elf64_Sxword tables[][2] = {{DT_RELA, DT_RELASZ}, {DT_JMPREL, DT_PLTRELSZ}};
    const Elf64_Sym *symbols = get_dynamic_table(module, DT_SYMTAB);
    const char *names = get_dynamic_table(module, DT_STRTAB);
    for (size_t i = 0; i < ARRAY_LEN(tables); i++) {
        const Elf64_Rela *entry = get_dynamic_table(module, tables[i][0]);
        size_t left = get_dynamic_value(module, tables[i][1]) / sizeof(*entry);
        for (; left > 0; left--, entry++) {
            const Elf64_Sym *symbol = &symbols[ELF64_R_SYM(entry->r_info)];
            bool is_import = symbol->st_shndx == SHN_UNDEF && entry->r_addend == 0;
            void *target = is_import ? choose(names + symbol->st_name) : nullptr;
            if (target)
                set_slot(module, module->base + entry->r_offset, target);
        }
    }
}

static void *find_in_library(const char *path, const char *name)
{
    void *library = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    void *symbol = library ? dlsym(library, name) : nullptr;
    if (library)
        dlclose(library);
    return symbol;
}

static void *find_elsewhere(const char *name)
{
    void *symbol = dlsym(RTLD_NEXT, name);
    size_t count = 0;
    autofree struct module *modules = symbol ? nullptr : list_modules(&count);
    for (size_t i = 0; !symbol && i < count; i++) {
        if (modules[i].dynamic != _DYNAMIC && *modules[i].path)
            symbol = find_in_library(modules[i].path, name);
    }
    return symbol;
}

void *linking_require(const char *name)
{
    void *symbol = find_elsewhere(name);
    if (!symbol)
        recorder_abort("%s calls MPI, but no library it loaded has %s", program_invocation_name,
                       name);
    return symbol;
}

static void *choose_from_mpi(const char *name)
{
    if (!text_starts_with(name, "PMPI_") && !text_starts_with(name, "ompi_"))
        return nullptr;
    return dlsym(RTLD_DEFAULT, name) ?: find_elsewhere(name);
}

char *linking_get_mpi_version(void)
{
    enum { LONGEST_IN_ANY_MPI = 1 << 16 };
    int (*get_version)(char *, int *) = linking_require("PMPI_Get_library_version");
    char *text = xcalloc(LONGEST_IN_ANY_MPI, 1);
    int length = 0;
    get_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';
    for (char *tab = text; (tab = strchr(tab, '\t'));)
        *tab = ' ';
    return text;
}

static void bind_once(void)
{
    bool is_open_mpi = find_elsewhere("ompi_mpi_comm_world") != nullptr;
    if (is_open_mpi != IS_FOR_OPEN_MPI)
        recorder_abort("%s uses %s, which this library was not built for; record with --mpi %s",
                       program_invocation_name, linking_get_mpi_version(),
                       is_open_mpi ? "openmpi" : "mpich");
    size_t count = 0;
    autofree struct module *modules = list_modules(&count);
    for (size_t i = 0; i < count; i++) {
        if (modules[i].dynamic == _DYNAMIC)
            rebind_imports(&modules[i], choose_from_mpi);
    }
    linking_redirect_fortran();
}

void linking_bind_mpi(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, bind_once);
}

static void *choose_wrapper(const char *name)
{
    Dl_info self;
    if (!text_starts_with(name, "PMPI") || !dladdr(_DYNAMIC, &self))
        return nullptr;
    return find_in_library(self.dli_fname, name + 1);
}

static bool is_named(const char *path, const char *const *prefixes)
{
    for (; *prefixes; prefixes++) {
        if (text_starts_with(path_get_basename(path), *prefixes))
            return true;
    }
    return false;
}

[[gnu::constructor]] void linking_redirect_fortran(void)
{
    static const char *const bindings[] = {"libmpi_mpifh", "libmpi_usempi", "libmpichfort",
                                           "libmpifort", nullptr};
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static struct pool done;
    pthread_mutex_lock(&lock);
    size_t count = 0;
    autofree struct module *modules = list_modules(&count);
    for (size_t i = 0; i < count; i++) {
        size_t known_count = done.count;
        if (is_named(modules[i].path, bindings) &&
            pool_add(&done, &modules[i].base, sizeof(modules[i].base)) == known_count)
            rebind_imports(&modules[i], choose_wrapper);
    }
    pthread_mutex_unlock(&lock);
}

static const struct link_map *find_module(const void *address)
{
    Dl_info info;
    void *map = nullptr;
    return dladdr1(address, &info, &map, RTLD_DL_LINKMAP) ? map : nullptr;
}

char *linking_format_site(const void *address)
{
    const struct link_map *map = find_module(address);
    if (!map)
        return xasprintf("%p", address);
    /* One byte back from the return address is within the call. */
    return xasprintf("%s+0x%" PRIxPTR,
                     *map->l_name ? path_get_basename(map->l_name) : program_invocation_short_name,
                     (uintptr_t)address - map->l_addr - 1);
}

bool linking_is_within_mpi(const void *address)
{
    static const char *const parts[] = {"libmpi.", "libmpich.", "libmca_", "mca_", nullptr};
    /* dladdr1() searches the symbol table, and MPI's own calls come from few sites, so cache
     * them. */
    PER_THREAD static const void *cache[16];
    const void **slot = &cache[(uintptr_t)address % ARRAY_LEN(cache)];
    if (*slot != address) {
        const struct link_map *map = find_module(address);
        if (!map || !is_named(map->l_name, parts))
            return false;
        *slot = address;
    }
    return true;
}
