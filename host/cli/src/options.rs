//! The parsers of values that several subcommands take.

use clap::builder::{PossibleValue, PossibleValuesParser, RangedI64ValueParser, TypedValueParser};
use oxccl::select::{DeviceType, blocks};
use oxccl::{Algorithm, DataType, MAX_RANKS, Operation, Topology, registry};
use oxccl_plan::settings::chip_named;
use oxccl_shared::chip::Chip;
use strum::VariantArray;

use crate::exit::require;

/// The processors that can be simulated, with their names.
const SOCS: [(DeviceType, &str); 4] = [
    (DeviceType::A2, "a2"),
    (DeviceType::A3, "a3"),
    (DeviceType::Ascend950, "950"),
    (DeviceType::Cpu, "cpu"),
];

/// The help of an option that [`soc`] parses.
pub const SOC_HELP: &str = "The processor: a2 (910B), a3 (910C, 910_93), 950 (960) or cpu";

/// One of `values`, by a name that the help lists. With `ignore_case`, in any case.
pub fn one_of<T: Copy + Send + Sync + 'static>(
    values: impl Iterator<Item = (T, PossibleValue)>,
) -> impl TypedValueParser<Value = T> {
    let values = Vec::from_iter(values);
    PossibleValuesParser::new(values.iter().map(|(_, name)| name.clone())).try_map(move |text| {
        let found = values.iter().find(|(_, name)| name.matches(&text, true));
        found.map(|&(value, _)| value).ok_or("unknown name")
    })
}

/// A variant of one of the library's enums, for which `allows` is true.
pub fn named<T>(allows: fn(&T) -> bool) -> impl TypedValueParser<Value = T>
where
    T: VariantArray + Copy + Into<&'static str> + Send + Sync,
{
    let variants = T::VARIANTS.iter().copied().filter(allows);
    one_of(variants.map(|variant| (variant, PossibleValue::new(variant.into()))))
}

/// A type that HCCL has.
pub fn data_type() -> impl TypedValueParser<Value = DataType> {
    one_of(DataType::VARIANTS.iter().filter(|one| one.is_hccl()).map(|&one| {
        // hccl_test's spelling.
        let aliases = (one == DataType::Bf16).then_some("bfp16");
        (one, PossibleValue::new(<&str>::from(one)).aliases(aliases))
    }))
}

/// A registered template.
pub fn algorithm() -> impl TypedValueParser<Value = Algorithm> {
    one_of(registry::all().map(|template| (template.id, template.name.into())))
}

/// A chip by any of its names, or `cpu`.
pub fn soc(name: &str) -> Result<DeviceType, &'static str> {
    let chip = chip_named(name).map(device_type);
    let cpu = name.eq_ignore_ascii_case("cpu").then_some(DeviceType::Cpu);
    chip.or(cpu).ok_or("it must be a2 or 910B, a3 or 910C, 950, or cpu")
}

pub fn device_type(chip: Chip) -> DeviceType {
    match chip {
        Chip::A2 => DeviceType::A2,
        Chip::A3 => DeviceType::A3,
        Chip::Ascend950 => DeviceType::Ascend950,
    }
}

/// Every processor that [`soc`] can give.
pub fn socs() -> impl Iterator<Item = DeviceType> {
    SOCS.into_iter().map(|(soc, _)| soc)
}

pub fn soc_name(soc: DeviceType) -> &'static str {
    SOCS.into_iter().find(|one| one.0 == soc).map_or("", |(_, name)| name)
}

/// Refuses more ranks than `soc` takes.
pub fn check_topology(topology: &Topology, soc: DeviceType) -> anyhow::Result<()> {
    let size = topology.size();
    require!(
        soc != DeviceType::Cpu || size <= MAX_RANKS,
        "the topology has {size} ranks, and CPUs take at most {MAX_RANKS}"
    );
    Ok(())
}

/// The elements in one block of `operation`, for a whole buffer of about `bytes` on `ranks`. There is
/// at least one, unless the buffer is empty.
pub fn block_count(
    operation: Operation,
    data_type: DataType,
    ranks: u32,
    bytes: u64,
) -> anyhow::Result<u64> {
    require!(
        data_type.is_reducible() || !operation.shape().reduces,
        "--datatype {data_type} cannot be reduced"
    );
    let stride = data_type.size() * u64::from(blocks(operation, ranks));
    Ok(if operation == Operation::Barrier { 0 } else { (bytes / stride).max(bytes.min(1)) })
}

pub fn ranks() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

/// Bytes, where K, M and G are powers of 1024.
pub fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}
