/* Joining through a rank table that is given as text. */

#ifndef TABLE_H
#define TABLE_H

#include "check.h"

#define TABLE(version, device)                                                    \
    "{\"status\": \"completed\", \"version\": \"" version "\", \"server_list\": " \
    "[{\"server_id\": \"here\", \"device\": [{" device "}]}]}"

static inline HcclResult join_table(const char *table, uint32_t rank, HcclCommConfig *config,
                                    HcclComm *comm) {
    char path[] = "table-XXXXXX";
    const int file = mkstemp(path);
    CHECK(file >= 0 && dprintf(file, "%s", table) >= 0 && close(file) == 0);
    const HcclResult status = config ? HcclCommInitClusterInfoConfig(path, rank, config, comm)
                                     : HcclCommInitClusterInfo(path, rank, comm);
    OK(unlink(path));
    return status;
}

#endif
