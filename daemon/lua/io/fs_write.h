/* The operations that change files. They block. */
#pragma once

#include "daemon/lua/io/fs_operation.h"

fs_action fs_append, fs_write, fs_replace, fs_remove, fs_mkdir;
