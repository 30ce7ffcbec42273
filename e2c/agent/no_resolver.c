/* libnl references these for names that the agent never passes to it. A static program cannot use
 * glibc's, and linking them causes a warning. */
#include "e2c/base/memory.h"

#include <netdb.h>

int getaddrinfo(const char *, const char *, const struct addrinfo *, struct addrinfo **)
{
    return EAI_FAIL;
}

void freeaddrinfo(struct addrinfo *)
{
}

struct protoent *getprotobyname(const char *)
{
    return nullptr;
}

struct protoent *getprotobynumber(int)
{
    return nullptr;
}
