#pragma once

#include "e2c/plugin/rdma.h"

rdma_checker rdma_check_nodes;
