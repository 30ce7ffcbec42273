#pragma once

#include "e2c/protocol/operations.h"

/* Describes this node. The caller must clear the result. */
struct handshake_info handshake_create(void);
