//! `hccl_res.h`: engine contexts.

use std::ffi::{c_char, c_void};

use oxccl_hccl::operators::check::{name, non_null, out};

use super::resources::{CommEngine, engine};
use super::{problem, seat};
use crate::boundary::{Problem, exports};
use crate::hccl::HcclComm;

/// Bytes of a tag, with its closing NUL.
const TAG_BYTES: usize = 256;

exports! { HcclResult, "";
    fn HcclEngineCtxCreate(
        handle: HcclComm,
        tag: *const c_char,
        of: CommEngine,
        size: u64,
        result: *mut *mut c_void,
    ) {
        let seat = seat(handle)?;
        // SAFETY: see the crate.
        let (tag, result) = unsafe { (name(tag, "ctxTag", TAG_BYTES)?, out(result, "ctx")?) };
        let block = seat.machine.create_context(seat.id, tag, engine(of)?, size as usize);
        result.write(block.map_err(problem)?.cast());
        Ok(())
    }

    fn HcclEngineCtxGet(
        handle: HcclComm,
        tag: *const c_char,
        of: CommEngine,
        result: *mut *mut c_void,
        size: *mut u64,
    ) {
        let seat = seat(handle)?;
        // SAFETY: see the crate.
        let (tag, result, size) =
            unsafe { (name(tag, "ctxTag", TAG_BYTES)?, out(result, "ctx")?, out(size, "size")?) };
        let found = seat.machine.context(seat.id, tag, engine(of)?).map_err(problem)?;
        let block = found.map_err(Problem::silent)?;
        result.write(block.cast());
        size.write(block.len() as u64);
        Ok(())
    }

    fn HcclEngineCtxCopy(
        handle: HcclComm,
        of: CommEngine,
        tag: *const c_char,
        source: *const c_void,
        size: u64,
        offset: u64,
    ) {
        let seat = seat(handle)?;
        non_null(source, "srcCtx")?;
        let source = std::ptr::slice_from_raw_parts(source.cast(), size as usize);
        // SAFETY: see the crate.
        unsafe {
            let tag = name(tag, "ctxTag", TAG_BYTES)?;
            seat.machine
                .fill_context(seat.id, tag, engine(of)?, source, offset as usize)
                .map_err(problem)
        }
    }

    fn HcclEngineCtxDestroy(handle: HcclComm, tag: *const c_char, of: CommEngine) {
        // SAFETY: see the crate.
        let (seat, tag) = (seat(handle)?, unsafe { name(tag, "ctxTag", TAG_BYTES) }?);
        seat.machine.destroy_context(seat.id, tag, engine(of)?).map_err(problem)
    }
}
