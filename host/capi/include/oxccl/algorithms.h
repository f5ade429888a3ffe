/*
 * Reading and changing the algorithms of a live communicator. These are oxccl's own, not HCCL's.
 *
 * A setter drops the communicator's cached plans. It gives HCCL_E_UNAVAIL while a call on the
 * communicator is unfinished, so synchronise its streams first. All ranks must set the same before
 * their next call of that operation, or the call fails.
 *
 * Each name that a getter gives lasts as long as the process.
 *
 * They serve CPU communicators, and give HCCL_E_NOT_SUPPORT on the stand-in for a chip.
 */

#ifndef OXCCL_ALGORITHMS_H
#define OXCCL_ALGORITHMS_H

#include "../hccl/hccl_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `make headers` generates what follows from the Rust. */

/**
 * Gives HCCL's name for how the ranks of a server are joined, such as "NP_MESH".
 */
HcclResult OxcclCommGetTopoType(HcclComm comm, const char **name);

/**
 * Gives HCCL's name for the algorithm of `op` at `level` 0, 1 or 2, such as "NHR". `isDefault`
 * gets 1 if nobody asked for that algorithm, in which case a call's size may change it.
 */
HcclResult OxcclCommGetAlgType(HcclComm comm,
                               HcclCMDType op,
                               uint32_t level,
                               const char **name,
                               uint32_t *isDefault);

/**
 * Forces an algorithm on each level of `op`, by the names that OxcclCommGetAlgType gives.
 */
HcclResult OxcclCommSetAlgType(HcclComm comm,
                               HcclCMDType op,
                               const char *level0,
                               const char *level1,
                               const char *level2);

/**
 * Gives the template, such as "ring", that the outermost level of `op` gets on `bytes` a rank.
 */
HcclResult OxcclCommGetAlgorithm(HcclComm comm, HcclCMDType op, uint64_t bytes, const char **name);

/**
 * Forces a template on `op`. A null name takes back whatever was set for it.
 */
HcclResult OxcclCommSetAlgorithm(HcclComm comm, HcclCMDType op, const char *name);

/* The end of what is generated. */

#ifdef __cplusplus
}
#endif

#endif
