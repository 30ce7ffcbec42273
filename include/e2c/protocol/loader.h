/* The protocol of e2c-loader, the small static program that installs the agent at first contact.
 *
 *     e2c-loader OUTPUT_PATH LISTEN_ADDRESS
 *
 * The *package* is the agent, compressed with xz, encrypted with AES-128-GCM under a zero nonce,
 * and followed by the tag. A key encrypts one package only.
 *
 *   loader       reports "fetch"
 *   controller   sends a struct loader_command and, if that names no peer, the package
 *   loader       reports "fetch" again if the peer did not deliver a valid package
 *   loader       with `serves`, reports "serving PORT ADDRESS", with port 0 if it cannot listen,
 *                and serves other loaders until the controller sends one byte
 *
 * It exits with 0 once the agent is verified and written to OUTPUT_PATH. A report is a line on
 * standard output that begins with BOOTSTRAP_MARK. */
#pragma once

#include <netinet/in.h>
#include <nettle/gcm.h>
#include <nettle/sha2.h>

#define BOOTSTRAP_MARK "e2c-bootstrap "

enum { LOADER_TOKEN_SIZE = 16 };

/* In host byte order: a loader is only sent to nodes of the controller's own platform. */
struct loader_command {
    uint32_t package_size;
    uint16_t peer_port; /* 0: the package follows on standard input */
    bool serves;
    char peer_address[INET6_ADDRSTRLEN];
    uint8_t key[AES128_KEY_SIZE];
    uint8_t token[LOADER_TOKEN_SIZE];   /* a client sends it to be served */
    uint8_t digest[SHA256_DIGEST_SIZE]; /* of the compressed agent */
};
