/* ACL's start, end, version and error messages, with the runtime of acl_rt.h. */

#ifndef OXCCL_ACL_H
#define OXCCL_ACL_H

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef enum aclCANNPackageName {
    ACL_PKG_NAME_CANN = 0,
    ACL_PKG_NAME_RUNTIME = 1,
    ACL_PKG_NAME_COMPILER = 2,
    ACL_PKG_NAME_HCCL = 3,
    ACL_PKG_NAME_TOOLKIT = 4,
    ACL_PKG_NAME_OPP = 5,
    ACL_PKG_NAME_OPP_KERNEL = 6,
    ACL_PKG_NAME_DRIVER = 7
} aclCANNPackageName;

typedef struct aclCANNPackageVersion {
    char version[128];
    char majorVersion[64];
    char minorVersion[64];
    char releaseVersion[64];
    char patchVersion[64];
    char reserved[128];
} aclCANNPackageVersion;

/*
 * Checks the library's own environment variables. `configPath` is null or a JSON file, of which
 * only {"defaultDevice": {"default_device": "0"}} counts: the device of threads that set none.
 */
aclError aclInit(const char *configPath);

/* Frees nothing, since programs go on to reset their devices. */
aclError aclFinalize(void);

/*
 * Gives "9.2.0", or the stand-in's OXCCL_HCOMM_VERSION, for CANN, its runtime and HCCL. The SDK has
 * none of the other packages: ACL_ERROR_RT_FEATURE_NOT_SUPPORT.
 */
aclError aclsysGetCANNVersion(aclCANNPackageName name, aclCANNPackageVersion *version);

/* Takes the message of this thread's latest failed ACL or HCCL call. Null if there is none. */
const char *aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif
