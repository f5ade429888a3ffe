"""As finds.c, by ctypes on the path that is its argument."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import CDLL, byref, c_float, c_size_t, c_uint64, c_void_p, create_string_buffer

FP32, SUM = 4, 0
hccl, acl = CDLL(sys.argv[1]), CDLL("libascendcl.so")
root = create_string_buffer(4108)


def run(rank):
    comm, stream, memory = c_void_p(), c_void_p(), c_void_p()
    assert acl.aclrtSetDevice(rank) == 0
    assert hccl.HcclCommInitRootInfo(4, root, rank, byref(comm)) == 0
    assert acl.aclrtCreateStream(byref(stream)) == 0
    assert acl.aclrtMalloc(byref(memory), c_size_t(4), 0) == 0
    # The stand-in lets the host touch device memory.
    value = c_float.from_address(memory.value)
    value.value = rank
    assert hccl.HcclAllReduce(memory, memory, c_uint64(1), FP32, SUM, comm, stream) == 0
    assert acl.aclrtSynchronizeStream(stream) == 0
    assert hccl.HcclCommDestroy(comm) == 0
    return value.value


assert acl.aclInit(None) == acl.aclrtSetDevice(0) == hccl.HcclGetRootInfo(root) == 0
assert hccl.HcclGetErrorString
assert list(ThreadPoolExecutor(4).map(run, range(4))) == [6] * 4
toolkit = CDLL(os.environ["ASCEND_HOME_PATH"] + "/lib64/libhccl.so")
print(f"launches: {hccl.OxcclKernelLaunches()}, {toolkit.OxcclKernelLaunches()}")
