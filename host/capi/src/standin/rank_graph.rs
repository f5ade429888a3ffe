//! `hccl_rank_graph.h`. The caller's instance of a layer has one topology instance, number 0.

use std::ffi::c_void;

use oxccl::Status;
use oxccl_hccl::operators::check::{self, non_null, out};
use oxccl_shared::chip::Chip;
use oxccl_standin::Layer;

use super::records::{CommLink, EndpointDesc};
use super::{Seat, seat};
use crate::boundary::{Outcome, Problem, exports, lock};
use crate::hccl::HcclComm;

type CommTopo = u32;
type EndpointAttr = u32;

impl Seat {
    fn layer(&self, number: u32, instance: u32) -> Outcome<&Layer> {
        let expect = format_args!("0 to {}", self.layers.len() - 1);
        let layer = self.graph.layers.get(number as usize);
        let layer = layer
            .ok_or_else(|| Problem::argument(Status::Parameter, "netLayer", number, expect))?;
        if instance != 0 {
            return Err(Problem::argument(Status::Parameter, "topoInstId", instance, 0));
        }
        Ok(layer)
    }

    fn check_rank(&self, rank: u32, name: &'static str) -> Outcome<usize> {
        check::rank(rank, name, self.graph.places.len() as u32)
    }

    /// One for each protocol that this rank has in `layer`.
    fn endpoints(&self, layer: &Layer) -> Vec<EndpointDesc> {
        let links = layer.ranks.iter().flat_map(|&peer| self.graph.links(layer, self.rank, peer));
        let mut protocols: Vec<_> = links.copied().collect();
        protocols.sort_by_key(|&protocol| protocol as u32);
        protocols.dedup();
        let place = self.graph.places[self.rank as usize];
        protocols.into_iter().map(|protocol| EndpointDesc::new(place, protocol)).collect()
    }
}

/// Lends `values` to C.
///
/// # Safety
///
/// Each result is null or valid for writes.
unsafe fn lend<T>(values: &[T], list: *mut *mut T, count: *mut u32) -> Outcome {
    // SAFETY: the caller's promise.
    let (list, count) = unsafe { (out(list, "list")?, out(count, "num")?) };
    list.write(values.as_ptr().cast_mut());
    count.write(values.len() as u32);
    Ok(())
}

/// # Safety
///
/// `result` is null or valid for writes.
unsafe fn tell(value: usize, result: *mut u32, name: &'static str) -> Outcome {
    // SAFETY: the caller's promise.
    unsafe { out(result, name) }?.write(value as u32);
    Ok(())
}

exports! { HcclResult, "";
    fn HcclRankGraphGetLayers(handle: HcclComm, list: *mut *mut u32, count: *mut u32) {
        // SAFETY: see the crate.
        unsafe { lend(&seat(handle)?.layers, list, count) }
    }

    fn HcclRankGraphGetRanksByLayer(
        handle: HcclComm,
        layer: u32,
        list: *mut *mut u32,
        count: *mut u32,
    ) {
        // SAFETY: see the crate.
        unsafe { lend(&seat(handle)?.layer(layer, 0)?.ranks, list, count) }
    }

    fn HcclRankGraphGetRankSizeByLayer(handle: HcclComm, layer: u32, count: *mut u32) {
        // SAFETY: see the crate.
        unsafe { tell(seat(handle)?.layer(layer, 0)?.ranks.len(), count, "rankNum") }
    }

    fn HcclRankGraphGetInstSizeListByLayer(
        handle: HcclComm,
        layer: u32,
        list: *mut *mut u32,
        count: *mut u32,
    ) {
        // SAFETY: see the crate.
        unsafe { lend(&seat(handle)?.layer(layer, 0)?.sizes, list, count) }
    }

    fn HcclRankGraphGetTopoTypeByLayer(handle: HcclComm, layer: u32, result: *mut CommTopo) {
        // SAFETY: see the crate.
        unsafe { tell(seat(handle)?.layer(layer, 0)?.shape as usize, result, "topoType") }
    }

    fn HcclRankGraphGetLinks(
        handle: HcclComm,
        layer: u32,
        from: u32,
        to: u32,
        list: *mut *mut CommLink,
        count: *mut u32,
    ) {
        let seat = seat(handle)?;
        let (layer, places) = (seat.layer(layer, 0)?, &seat.graph.places);
        let ends = [seat.check_rank(from, "srcRank")?, seat.check_rank(to, "dstRank")?];
        if from == to && seat.machine.card().chip == Chip::Ascend950 {
            return Err(Problem::argument(Status::Parameter, "dstRank", to, "another rank than srcRank"));
        }
        let link = |&protocol| CommLink::new(places[ends[0]], places[ends[1]], protocol);
        let mut links = lock(&seat.links);
        links.clear();
        links.extend(seat.graph.links(layer, from, to).iter().map(link));
        // SAFETY: see the crate.
        unsafe { lend(&links, list, count) }
    }

    fn HcclRankGraphGetTopoInstsByLayer(
        handle: HcclComm,
        layer: u32,
        list: *mut *mut u32,
        count: *mut u32,
    ) {
        seat(handle)?.layer(layer, 0)?;
        // SAFETY: see the crate.
        unsafe { lend(&[0], list, count) }
    }

    fn HcclRankGraphGetTopoType(
        handle: HcclComm,
        layer: u32,
        instance: u32,
        result: *mut CommTopo,
    ) {
        // SAFETY: see the crate.
        unsafe { tell(seat(handle)?.layer(layer, instance)?.shape as usize, result, "topoType") }
    }

    fn HcclRankGraphGetRanksByTopoInst(
        handle: HcclComm,
        layer: u32,
        instance: u32,
        list: *mut *mut u32,
        count: *mut u32,
    ) {
        // SAFETY: see the crate.
        unsafe { lend(&seat(handle)?.layer(layer, instance)?.ranks, list, count) }
    }

    fn HcclRankGraphGetEndpointNum(handle: HcclComm, layer: u32, instance: u32, count: *mut u32) {
        let seat = seat(handle)?;
        // SAFETY: see the crate.
        unsafe { tell(seat.endpoints(seat.layer(layer, instance)?).len(), count, "num") }
    }

    fn HcclRankGraphGetEndpointDesc(
        handle: HcclComm,
        layer: u32,
        instance: u32,
        count: *mut u32,
        results: *mut EndpointDesc,
    ) {
        let seat = seat(handle)?;
        let endpoints = seat.endpoints(seat.layer(layer, instance)?);
        non_null(count, "descNum").and(non_null(results, "endpointDesc"))?;
        // SAFETY: see the crate.
        let room = unsafe { count.read() };
        if (room as usize) < endpoints.len() {
            let expect = format_args!("room for {}", endpoints.len());
            return Err(Problem::argument(Status::Parameter, "descNum", room, expect));
        }
        // SAFETY: see the crate.
        unsafe {
            results.copy_from(endpoints.as_ptr(), endpoints.len());
            tell(endpoints.len(), count, "descNum")
        }
    }

    // Every endpoint is on a device, and has one share of bandwidth on die 0.
    fn HcclRankGraphGetEndpointInfo(
        handle: HcclComm,
        rank: u32,
        endpoint: *const EndpointDesc,
        attribute: EndpointAttr,
        length: u32,
        info: *mut c_void,
    ) {
        seat(handle)?.check_rank(rank, "rankId")?;
        non_null(endpoint, "endpointDesc")?;
        let unknown = || Problem::argument(Status::Parameter, "endpointAttr", attribute, "0 to 2");
        let value = *[1, 0, 0].get(attribute as usize).ok_or_else(unknown)?;
        if length != 4 {
            return Err(Problem::argument(Status::Parameter, "infoLen", length, 4));
        }
        // SAFETY: see the crate.
        unsafe { tell(value, info.cast(), "info") }
    }
}
