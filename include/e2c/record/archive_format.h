/* The parts of the archive format that provenance needs. */
#pragma once

constexpr int ARCHIVE_FORMAT = 1;

/* Returns whether the file at `path` starts with the first entry that archive_pack() writes. */
bool is_e2c_archive(const char *path);
