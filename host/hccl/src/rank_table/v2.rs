//! Version 2.0: each rank lists the network instances that it joins, layer by layer.

use std::fmt;
use std::net::IpAddr;

use super::field::Field;
use super::order::{self, Listed, Names};
use super::{MAX_TABLE_RANKS, RankInfo, RankTable, Result};

const DEFAULT_PORT: u16 = 16666;
/// The local id of a device that stands in for a failed one.
const SPARE: u32 = 64;
const NET_TYPES: [&str; 6] =
    ["TOPO_FILE_DESC", "CLOS", "1DMESH", "2DMESH", "A3_SERVER", "A2_AX_SERVER"];

const RANK_KEYS: [&str; 7] = [
    "rank_id",
    "local_id",
    "replaced_local_id",
    "device_id",
    "device_port",
    "host_port",
    "level_list",
];
const LEVEL_KEYS: [&str; 4] = ["net_layer", "net_instance_id", "net_type", "rank_addr_list"];
const ADDRESS_KEYS: [&str; 4] = ["addr_type", "addr", "ports", "plane_id"];

pub(super) fn read(count: &Field, list: &Field) -> Result<RankTable> {
    let items = list.objects(1..=MAX_TABLE_RANKS, &RANK_KEYS)?;
    count.counts(list, items.len())?;
    let (mut servers, mut pods) = (Names::default(), Names::default());
    let mut listed = Vec::with_capacity(items.len());
    for (index, item) in items.enumerate() {
        let (rank, info) = read_rank(item.members()?, &mut servers, &mut pods)?;
        let path = fmt::from_fn(move |f| write!(f, "rank_list[{index}].rank_id"));
        listed.push(Listed { rank, path, info });
    }
    order::sort(&mut listed)?;
    Ok(order::table(listed, servers, pods))
}

fn read_rank(
    members: [Field; 7],
    servers: &mut Names,
    pods: &mut Names,
) -> Result<(u32, RankInfo)> {
    let [rank, local_id, replaced, device_id, device_port, host_port, levels] = members;
    let rank = rank.number(0..=MAX_TABLE_RANKS as u32 - 1)?;
    if local_id.number(0..=SPARE)? == SPARE {
        replaced.number(0..=SPARE - 1)?;
    }
    let mut info = RankInfo {
        device_id: device_id.number(0..=64)?,
        server: 0,
        pod: None,
        host_ip: None,
        device_ips: Vec::new(),
        host_port: host_port.optional(Field::port)?.or(Some(DEFAULT_PORT)),
        device_port: device_port.optional(Field::port)?.or(Some(DEFAULT_PORT)),
    };
    let mut below = None;
    for level in levels.objects(1..=8, &LEVEL_KEYS)? {
        let [layer, instance, net_type, addresses] = level.members()?;
        let number = layer.number(0..=7)?;
        match below.replace(number) {
            None if number != 0 => return Err(layer.bad("0 in a rank's first level")),
            Some(below) if number <= below => {
                return Err(layer.bad(format_args!("a layer above {below}, the one before it")));
            }
            _ => {}
        }
        let instance = instance.name(1024)?;
        match number {
            0 => info.server = servers.number(&instance),
            1 => info.pod = Some(pods.number(&instance)),
            _ => {}
        }
        net_type.optional(check_net_type)?;
        for address in addresses.objects(0..=24, &ADDRESS_KEYS)? {
            info.device_ips.extend(read_address(address.members()?)?);
        }
    }
    Ok((rank, info))
}

fn check_net_type(field: &Field) -> Result<()> {
    let expected = fmt::from_fn(|f| write!(f, "one of {}", NET_TYPES.join(", ")));
    field.parse(expected, |text| NET_TYPES.contains(&text).then_some(()))
}

/// Checks an entry of `rank_addr_list`, and returns its address unless that is an EID.
fn read_address([kind, address, ports, plane]: [Field; 4]) -> Result<Option<IpAddr>> {
    let kinds = "IPV4, IPV6 or EID";
    let ip = match &*kind.text(kinds)? {
        "IPV4" => Some(IpAddr::V4(address.parse("an IPv4 address", |text| text.parse().ok())?)),
        "IPV6" => Some(IpAddr::V6(address.parse("an IPv6 address", |text| text.parse().ok())?)),
        "EID" => address.name(256).map(|_| None)?,
        _ => return Err(kind.bad(kinds)),
    };
    for port in ports.items(1..=16)? {
        let expected = "d2h, or die/port such as 0/1, in at most 32 bytes";
        port.parse(expected, |text| is_port(text).then_some(()))?;
    }
    plane.optional(|plane| plane.text("text").map(drop))?;
    Ok(ip)
}

/// `d2h` is the port between a device and its host, whose network card the address then is.
fn is_port(text: &str) -> bool {
    let is_number = |part: &str| part.trim().parse::<u32>().is_ok();
    let is_pair = text.split_once('/').is_some_and(|(die, port)| is_number(die) && is_number(port));
    text == "d2h" || is_pair && text.len() <= 32
}
