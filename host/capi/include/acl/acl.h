/* ACL's start, end and error messages, with the runtime of acl_rt.h. */

#ifndef OXCCL_ACL_H
#define OXCCL_ACL_H

#include "acl_rt.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Checks the library's own environment variables. `configPath` is ignored. */
aclError aclInit(const char *configPath);

/* Frees nothing, since programs go on to reset their devices. */
aclError aclFinalize(void);

/* Takes the message of this thread's latest failed ACL or HCCL call. Null if there is none. */
const char *aclGetRecentErrMsg(void);

#ifdef __cplusplus
}
#endif

#endif
