//! `hccl_rank_graph.h`. The caller's instance of a layer has one topology instance, number 0.

use oxccl::Status;
use oxccl_hccl::ffi::{HcclResult, InOut, Out, lock, report};
use oxccl_hccl::operators::check;
use oxccl_plan::Result;
use oxccl_shared::chip::Chip;
use oxccl_standin::Layer;

use super::rank_of;
use crate::device::ChipRank;
use crate::exports::{Byte, exports};
use crate::hccl::HcclComm;
use crate::records::{CommLink, EndpointDesc};

type CommTopo = u32;
type EndpointAttr = u32;

impl ChipRank {
    fn layer(&self, number: u32, instance: u32) -> Result<&Layer> {
        let expect = format_args!("0 to {}", self.layers.len() - 1);
        let layer = self.graph.layers.get(number as usize);
        let layer =
            layer.ok_or_else(|| report::invalid(Status::Parameter, "netLayer", number, expect))?;
        if instance != 0 {
            return Err(report::invalid(Status::Parameter, "topoInstId", instance, 0));
        }
        Ok(layer)
    }

    fn check_rank(&self, rank: u32, name: &'static str) -> Result<usize> {
        check::rank(rank, name, self.graph.places.len() as u32)
    }

    /// One for each protocol that this rank has in `layer`.
    fn endpoints(&self, layer: &Layer) -> Vec<EndpointDesc> {
        let links = layer.ranks.iter().flat_map(|&peer| self.graph.links(layer, self.number, peer));
        let mut protocols: Vec<_> = links.copied().collect();
        protocols.sort_by_key(|&protocol| protocol as u32);
        protocols.dedup();
        let place = self.graph.places[self.number as usize];
        protocols.into_iter().map(|protocol| EndpointDesc::new(place, protocol)).collect()
    }
}

/// Gives C a pointer to `values`, which the rank keeps, and their number.
fn give_list<T>(values: &[T], list: Out<'_, *mut T>, count: Out<'_, u32>) -> Result<()> {
    let (list, count) = (list.required("list")?, count.required("num")?);
    list.write(values.as_ptr().cast_mut());
    count.write(values.len() as u32);
    Ok(())
}

fn give_number(value: usize, result: Out<'_, u32>, name: &'static str) -> Result<()> {
    result.required(name).map(|result| result.write(value as u32))
}

exports! { HcclResult, "";
    fn HcclRankGraphGetLayers(handle: HcclComm, list: Out<'_, *mut u32>, count: Out<'_, u32>) {
        give_list(&rank_of(handle)?.layers, list, count)
    }

    fn HcclRankGraphGetRanksByLayer(
        handle: HcclComm,
        layer: u32,
        list: Out<'_, *mut u32>,
        count: Out<'_, u32>,
    ) {
        give_list(&rank_of(handle)?.layer(layer, 0)?.ranks, list, count)
    }

    fn HcclRankGraphGetRankSizeByLayer(handle: HcclComm, layer: u32, count: Out<'_, u32>) {
        give_number(rank_of(handle)?.layer(layer, 0)?.ranks.len(), count, "rankNum")
    }

    fn HcclRankGraphGetInstSizeListByLayer(
        handle: HcclComm,
        layer: u32,
        list: Out<'_, *mut u32>,
        count: Out<'_, u32>,
    ) {
        give_list(&rank_of(handle)?.layer(layer, 0)?.sizes, list, count)
    }

    fn HcclRankGraphGetTopoTypeByLayer(handle: HcclComm, layer: u32, result: Out<'_, CommTopo>) {
        give_number(rank_of(handle)?.layer(layer, 0)?.shape as usize, result, "topoType")
    }

    fn HcclRankGraphGetLinks(
        handle: HcclComm,
        layer: u32,
        from: u32,
        to: u32,
        list: Out<'_, *mut CommLink>,
        count: Out<'_, u32>,
    ) {
        let own = rank_of(handle)?;
        let (layer, places) = (own.layer(layer, 0)?, &own.graph.places);
        let ends = [own.check_rank(from, "srcRank")?, own.check_rank(to, "dstRank")?];
        if from == to && own.machine.card().chip == Chip::Ascend950 {
            return Err(report::invalid(Status::Parameter, "dstRank", to, "another rank than srcRank"));
        }
        let link = |&protocol| CommLink::new(places[ends[0]], places[ends[1]], protocol);
        let mut links = lock(&own.links);
        links.clear();
        links.extend(own.graph.links(layer, from, to).iter().map(link));
        give_list(&links, list, count)
    }

    fn HcclRankGraphGetTopoInstsByLayer(
        handle: HcclComm,
        layer: u32,
        list: Out<'_, *mut u32>,
        count: Out<'_, u32>,
    ) {
        rank_of(handle)?.layer(layer, 0)?;
        give_list(&[0], list, count)
    }

    fn HcclRankGraphGetTopoType(
        handle: HcclComm,
        layer: u32,
        instance: u32,
        result: Out<'_, CommTopo>,
    ) {
        give_number(rank_of(handle)?.layer(layer, instance)?.shape as usize, result, "topoType")
    }

    fn HcclRankGraphGetRanksByTopoInst(
        handle: HcclComm,
        layer: u32,
        instance: u32,
        list: Out<'_, *mut u32>,
        count: Out<'_, u32>,
    ) {
        give_list(&rank_of(handle)?.layer(layer, instance)?.ranks, list, count)
    }

    fn HcclRankGraphGetEndpointNum(handle: HcclComm, layer: u32, instance: u32, count: Out<'_, u32>) {
        let own = rank_of(handle)?;
        give_number(own.endpoints(own.layer(layer, instance)?).len(), count, "num")
    }

    fn HcclRankGraphGetEndpointDesc(
        handle: HcclComm,
        layer: u32,
        instance: u32,
        count: InOut<'_, u32>,
        #[len(count.read("descNum").unwrap_or(0))] results: Out<'_, EndpointDesc>,
    ) {
        let own = rank_of(handle)?;
        let endpoints = own.endpoints(own.layer(layer, instance)?);
        let (room, results) = (count.read("descNum")?, results.required("endpointDesc")?);
        if results.room() < endpoints.len() {
            let expect = format_args!("room for {}", endpoints.len());
            return Err(report::invalid(Status::Parameter, "descNum", room, expect));
        }
        results.write(&endpoints);
        give_number(endpoints.len(), count.into_out(), "descNum")
    }

    // Every endpoint is on a device, and has one share of bandwidth on die 0.
    fn HcclRankGraphGetEndpointInfo(
        handle: HcclComm,
        rank: u32,
        endpoint: *const EndpointDesc,
        attribute: EndpointAttr,
        length: u32,
        #[len(length)] info: Out<'_, Byte>,
    ) {
        rank_of(handle)?.check_rank(rank, "rankId")?;
        check::non_null(endpoint, "endpointDesc")?;
        let unknown = || report::invalid(Status::Parameter, "endpointAttr", attribute, "0 to 2");
        let value = *[1_u32, 0, 0].get(attribute as usize).ok_or_else(unknown)?;
        if length != 4 {
            return Err(report::invalid(Status::Parameter, "infoLen", length, 4));
        }
        info.required("info").map(|info| info.write(&value.to_ne_bytes()))
    }
}
