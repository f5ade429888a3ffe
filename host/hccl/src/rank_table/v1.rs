//! Versions 1.0 and 1.2: servers list their devices, and in 1.2 pods list their servers.

use std::collections::HashSet;
use std::fmt;
use std::net::IpAddr;

use super::RankTableErrorKind::BadValue;
use super::field::Field;
use super::order::{self, Listed, Names};
use super::{MAX_TABLE_RANKS, RankInfo, RankTable, RankTableError, Result};

const SERVER_ID_BYTES: usize = 64;
const POD_ID_BYTES: usize = 1024;
const DEVICE_ADDRESSES: usize = 24;

pub(super) fn read(count: &Field, list: &Field, pod_list: Option<&Field>) -> Result<RankTable> {
    let items: Vec<_> = list.items(1..=MAX_TABLE_RANKS)?.collect();
    count.optional(|count| count.counts(list, items.len()))?;
    let servers = items.iter().map(|server| server.members(["server_id", "host_ip", "device"]));
    let servers = servers.collect::<Result<Vec<_>>>()?;

    let mut server_names = Names::default();
    for (server, [id, ..]) in (0..).zip(&servers) {
        if server_names.number(&id.name(SERVER_ID_BYTES)?) != server {
            return Err(id.bad("an id that no other server has"));
        }
    }
    let mut pod_of = vec![None; servers.len()];
    let pod_names = pod_list.map(|pods| read_pods(pods, &server_names, &mut pod_of)).transpose()?;

    // Inside a pod, servers reach each other without their devices' network cards.
    let is_one_pod = pod_of.iter().all(|&pod| pod == Some(0));
    let need_addresses = servers.len() > 1 && !is_one_pod;
    let mut devices = DeviceList { need_addresses, ..DeviceList::default() };
    for ((server, [id, host_ip, list]), pod) in (0..).zip(&servers).zip(pod_of) {
        if pod_list.is_some() && pod.is_none() {
            return Err(id.bad("a server that super_pod_list puts in a pod"));
        }
        let host_ip = host_ip.optional(Field::address)?;
        for (index, device) in list.items(1..=MAX_TABLE_RANKS)?.enumerate() {
            devices.read(&device, DevicePath { server, index }, pod, host_ip)?;
        }
    }

    let mut listed = devices.listed;
    order::sort(&mut listed)?;
    check_contiguous(&listed, "server", |info| Some(info.server))?;
    check_contiguous(&listed, "pod", |info| info.pod)?;
    Ok(order::table(listed, server_names, pod_names.unwrap_or_default()))
}

/// Fills in each server's pod, and returns the pods' names.
fn read_pods(list: &Field, servers: &Names, pod_of: &mut [Option<u32>]) -> Result<Names> {
    let mut names = Names::default();
    for (pod, item) in (0..).zip(list.items(1..=MAX_TABLE_RANKS)?) {
        let [id, members] = item.members(["super_pod_id", "server_list"])?;
        if names.number(&id.name(POD_ID_BYTES)?) != pod {
            return Err(id.bad("an id that no other pod has"));
        }
        for member in members.items(1..=MAX_TABLE_RANKS)? {
            let [id] = member.members(["server_id"])?;
            let server = id.parse("the id of a server in server_list", |id| servers.find(id))?;
            if pod_of[server as usize].replace(pod).is_some() {
                return Err(id.bad("a server that is not yet in a pod"));
            }
        }
    }
    Ok(names)
}

/// Checks that, in rank order, no group resumes once another has begun.
fn check_contiguous(
    listed: &[Listed<DevicePath>],
    group_name: &str,
    group: impl Fn(&RankInfo) -> Option<u32>,
) -> Result<()> {
    let mut seen = HashSet::new();
    for run in listed.chunk_by(|a, b| group(&a.info) == group(&b.info)) {
        if !seen.insert(group(&run[0].info)) {
            return Err(run[0].bad(format_args!("consecutive ranks within each {group_name}")));
        }
    }
    Ok(())
}

/// Where a device is listed. It displays as the path of its `rank_id`.
struct DevicePath {
    server: u32,
    index: usize,
}

impl fmt::Display for DevicePath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "server_list[{}].device[{}].rank_id", self.server, self.index)
    }
}

/// The devices read so far, and what they have taken that no other may.
#[derive(Default)]
struct DeviceList {
    need_addresses: bool,
    listed: Vec<Listed<DevicePath>>,
    addresses: HashSet<IpAddr>,
    is_ipv4: Option<bool>,
    ids_by_server: HashSet<(u32, u32)>,
    ports_by_server: HashSet<(u32, u16)>,
    ids_by_pod: HashSet<(u32, u32)>,
}

impl DeviceList {
    fn read(
        &mut self,
        device: &Field,
        path: DevicePath,
        pod: Option<u32>,
        host_ip: Option<IpAddr>,
    ) -> Result<()> {
        if self.listed.len() == MAX_TABLE_RANKS {
            let value = format!("{} ranks or more", MAX_TABLE_RANKS + 1);
            let expected = format_args!("at most {MAX_TABLE_RANKS} ranks");
            return Err(RankTableError::new(BadValue, "server_list", &value, expected));
        }
        let [rank, id, ips, device_port, port, backup_ip, backup_port, id_in_pod] = device
            .members([
                "rank_id",
                "device_id",
                "device_ip",
                "device_port",
                "host_port",
                "backup_device_ip",
                "backup_device_port",
                "super_device_id",
            ])?;
        let rank = rank.number(0..=MAX_TABLE_RANKS as u32 - 1)?;
        let server = path.server;
        let device_id = id.number(0..=i32::MAX as u32)?;
        if !self.ids_by_server.insert((server, device_id)) {
            return Err(id.bad("a device that no other rank of the server has"));
        }
        let device_ips = self.take_addresses(&ips)?;
        let device_port = device_port.optional(Field::port)?;
        let host_port = port.optional(Field::port)?;
        if host_port.is_some_and(|port| !self.ports_by_server.insert((server, port))) {
            return Err(port.bad("a port that no other rank of the server has"));
        }
        backup_ip.optional(addresses)?;
        backup_port.optional(Field::port)?;
        if let Some(pod) = pod
            && !self.ids_by_pod.insert((pod, id_in_pod.number(0..=u32::MAX)?))
        {
            return Err(id_in_pod.bad("an id that no other device of the pod has"));
        }
        let info = RankInfo { device_id, server, pod, host_ip, device_ips, host_port, device_port };
        self.listed.push(Listed { rank, path, info });
        Ok(())
    }

    fn take_addresses(&mut self, field: &Field) -> Result<Vec<IpAddr>> {
        let ips = field.optional(addresses)?.unwrap_or_default();
        if ips.is_empty() && self.need_addresses {
            return Err(field.bad("an address, as the table's servers are not all in one pod"));
        }
        for ip in &ips {
            if *self.is_ipv4.get_or_insert(ip.is_ipv4()) != ip.is_ipv4() {
                return Err(field.bad("the same address family for every device"));
            }
            if !self.addresses.insert(*ip) {
                return Err(field.bad("an address that no other device has"));
            }
        }
        Ok(ips)
    }
}

fn addresses(field: &Field) -> Result<Vec<IpAddr>> {
    let expected = format_args!("an IP address, or up to {DEVICE_ADDRESSES} joined by commas");
    field.parse(expected, |text| {
        // Any surplus stays in the last item, which then does not parse.
        text.splitn(DEVICE_ADDRESSES, ',').map(|ip| ip.trim().parse().ok()).collect()
    })
}
