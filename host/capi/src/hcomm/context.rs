//! `hccl_res.h`: engine contexts.

use std::ffi::c_void;
use std::ptr::with_exposed_provenance_mut;

use oxccl_hccl::ffi::{HcclResult, In, Out, Str, report};

use super::rank_of;
use super::resources::{CommEngine, engine};
use crate::device::to_error;
use crate::exports::{Byte, exports};
use crate::hccl::HcclComm;

/// Bytes of a tag, with its closing NUL.
const TAG_BYTES: usize = 256;

exports! { HcclResult, "";
    fn HcclEngineCtxCreate(
        handle: HcclComm,
        tag: Str<'_>,
        of: CommEngine,
        size: u64,
        result: Out<'_, *mut c_void>,
    ) {
        let rank = rank_of(handle)?;
        let (tag, result) = (tag.name("ctxTag", TAG_BYTES)?, result.required("ctx")?);
        let region = rank.machine.create_context(rank.id, tag, engine(of)?, size as usize);
        result.write(with_exposed_provenance_mut(region.map_err(to_error)?.range().start));
        Ok(())
    }

    fn HcclEngineCtxGet(
        handle: HcclComm,
        tag: Str<'_>,
        of: CommEngine,
        result: Out<'_, *mut c_void>,
        size: Out<'_, u64>,
    ) {
        let (rank, tag) = (rank_of(handle)?, tag.name("ctxTag", TAG_BYTES)?);
        let (result, size) = (result.required("ctx")?, size.required("size")?);
        // Callers learn that they must make a context by missing it, so a miss is not logged.
        let found = rank.machine.context(rank.id, tag, engine(of)?);
        let range = found.map_err(|missing| report::silent(missing.status))?.range();
        result.write(with_exposed_provenance_mut(range.start));
        size.write(range.len() as u64);
        Ok(())
    }

    fn HcclEngineCtxCopy(
        handle: HcclComm,
        of: CommEngine,
        tag: Str<'_>,
        #[len(size)] source: In<'_, Byte>,
        size: u64,
        offset: u64,
    ) {
        let rank = rank_of(handle)?;
        if source.is_null() {
            return Err(report::null("srcCtx"));
        }
        let (tag, part) = (tag.name("ctxTag", TAG_BYTES)?, (offset as usize, size as usize));
        let target = rank.machine.context_part(rank.id, tag, engine(of)?, part);
        target.map_err(to_error)?.write(source.get("srcCtx")?);
        Ok(())
    }

    fn HcclEngineCtxDestroy(handle: HcclComm, tag: Str<'_>, of: CommEngine) {
        let (rank, tag) = (rank_of(handle)?, tag.name("ctxTag", TAG_BYTES)?);
        rank.machine.destroy_context(rank.id, tag, engine(of)?).map_err(to_error)
    }
}
