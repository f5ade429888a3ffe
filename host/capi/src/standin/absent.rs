//! Primitives that exist so that kernels link. A chip refuses all but the first two in a kernel,
//! and those need ACL's notifies, which the stand-in does not have.

use std::ffi::c_void;

use super::resources::{ChannelHandle, ThreadHandle};
use super::{problem, require};
use crate::boundary::exports;

macro_rules! absent {
    ($($name:ident($($argument:ident: $type:ty),*);)*) => {
        exports! { int32_t, "";
            $(fn $name($($argument: $type),*) {
                require()?.refuse(stringify!($name)).map_err(problem)
            })*
        }
    };
}

absent! {
    HcommAclrtNotifyRecordOnThread(_thread: ThreadHandle, _id: u64);
    HcommAclrtNotifyWaitOnThread(_thread: ThreadHandle, _id: u64, _timeout: u32);
    HcommChannelNotifyRecord(_channel: ChannelHandle, _notify: u32);
    HcommChannelNotifyWait(_channel: ChannelHandle, _notify: u32, _timeout: u32);
    HcommReadNbi(_channel: ChannelHandle, _dst: *mut c_void, _src: *const c_void, _len: u64);
    HcommWriteNbi(_channel: ChannelHandle, _dst: *mut c_void, _src: *const c_void, _len: u64);
    HcommWriteWithNotifyNbi(
        _channel: ChannelHandle, _dst: *mut c_void, _src: *const c_void, _len: u64, _notify: u32
    );
    HcommReadNbiOnThread(
        _thread: ThreadHandle, _channel: ChannelHandle, _dst: *mut c_void, _src: *const c_void,
        _len: u64
    );
    HcommWriteNbiOnThread(
        _thread: ThreadHandle, _channel: ChannelHandle, _dst: *mut c_void, _src: *const c_void,
        _len: u64
    );
    HcommWriteWithNotifyNbiOnThread(
        _thread: ThreadHandle, _channel: ChannelHandle, _dst: *mut c_void, _src: *const c_void,
        _len: u64, _notify: u32
    );
}
