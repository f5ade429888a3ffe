//! The parsers of values that several subcommands take.

use clap::builder::{PossibleValue, PossibleValuesParser, RangedI64ValueParser, TypedValueParser};
use oxccl::select::DeviceType;
use oxccl::{Algorithm, DataType, MAX_RANKS, Topology, registry};
use strum::VariantArray;

use crate::exit::require;

/// The processors that can be simulated, with their names and help.
const SOCS: [(DeviceType, &str, &str); 4] = [
    (DeviceType::A2, "a2", "Ascend 910B"),
    (DeviceType::A3, "a3", "Ascend 910_93"),
    (DeviceType::Ascend950, "950", "Ascend 950 or 960"),
    (DeviceType::Cpu, "cpu", "Linux hosts, with a core for each rank"),
];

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

/// The variants of one of the library's enums that `allows`.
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

pub fn soc() -> impl TypedValueParser<Value = DeviceType> {
    one_of(SOCS.into_iter().map(|(soc, name, help)| (soc, PossibleValue::new(name).help(help))))
}

/// All that [`soc`] can give.
pub fn socs() -> impl Iterator<Item = DeviceType> {
    SOCS.into_iter().map(|(soc, ..)| soc)
}

pub fn soc_name(soc: DeviceType) -> &'static str {
    SOCS.into_iter().find(|one| one.0 == soc).map_or("", |(_, name, _)| name)
}

/// Refuses more ranks than `soc` takes.
pub fn check_topology(topology: &Topology, soc: DeviceType) -> anyhow::Result<()> {
    let size = topology.size();
    require!(
        soc != DeviceType::Cpu || size <= MAX_RANKS,
        "--topology has {size} ranks, and CPUs take at most {MAX_RANKS}"
    );
    Ok(())
}

pub fn ranks() -> RangedI64ValueParser<u32> {
    clap::value_parser!(u32).range(1..=i64::from(MAX_RANKS))
}

/// Bytes, where K, M and G are powers of 1024.
pub fn size(text: &str) -> Result<u64, parse_size::Error> {
    parse_size::Config::new().with_binary().parse_size(text)
}
