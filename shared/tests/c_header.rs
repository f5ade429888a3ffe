//! Compiles the C header under assertions written from the Rust definitions.

use std::mem::offset_of;

use oxccl_shared::*;
use strum::VariantArray;

fn size_of_field<R, F>(_: fn(&R) -> &F) -> usize {
    size_of::<F>()
}

/// C conditions on a record. The pattern makes a field that is left out a compile error.
macro_rules! record {
    ($record:ident { $($field:ident),* }) => {{
        let _ = |$record { $($field: _),* }: $record| ();
        let name = concat!("Oxccl", stringify!($record));
        vec![
            format!("sizeof({name}) == {}", size_of::<$record>()),
            format!("alignof({name}) == {}", align_of::<$record>()),
            $(
                format!("offsetof({name}, {}) == {}", stringify!($field), offset_of!($record, $field)),
                format!(
                    "sizeof((({name} *)0)->{}) == {}",
                    stringify!($field),
                    size_of_field(|record: &$record| &record.$field)
                ),
            )*
        ]
    }};
}

fn constant(prefix: &str, name: impl ToString, value: u32) -> String {
    format!("OXCCL_{prefix}_{} == {value}", name.to_string().to_uppercase())
}

fn conditions() -> Vec<String> {
    let mut all = [
        record!(RecordHeader { magic, version, tail_bytes }),
        record!(OpParam {
            header,
            comm_name,
            tag,
            operation,
            op_mode,
            device_type,
            modes,
            input,
            input_bytes,
            output,
            output_bytes,
            count,
            data_type,
            reduce_op,
            root,
            rank,
            rank_size,
            route,
            reserved,
            chunk_bytes,
            direct_bytes,
            stream,
            resources,
            resources_bytes,
            sequence,
            window
        }),
        record!(Block { count, displacement }),
        record!(Item { address, bytes, direction, peer }),
        record!(ResourceContext {
            header,
            staging,
            staging_bytes,
            inline_bytes,
            lanes,
            capabilities
        }),
        record!(Channel { handle, staging, capabilities, reserved }),
        record!(Route { sizes, algorithms, stage, nics, percent, slices, rank_map, groups }),
        record!(Window { start, end }),
        record!(TaskIndex { round, task }),
        record!(Signature { count, root, operation, data_type, reduce_op, settings }),
        record!(Comparison { own, theirs, peer, reserved }),
        record!(SignatureLog { capacity, filled, compared, has_mismatch, mismatch }),
        record!(AicpuContext { log, signatures, timeout, start }),
        record!(KernelLog { failure, length, entries }),
        record!(RankMapEntry { rank, position }),
        record!(GroupRange { first, size }),
    ]
    .concat();
    for (name, header) in
        [("OP_PARAM", OpParam::header(0)), ("RESOURCE_CONTEXT", ResourceContext::header(0))]
    {
        all.push(constant(name, "magic", header.magic));
        all.push(constant(name, "version", header.version));
    }
    all.extend(OpMode::VARIANTS.iter().map(|&v| constant("OP_MODE", v, v as u32)));
    all.extend(DeviceType::VARIANTS.iter().map(|&v| constant("DEVICE", v, v as u32)));
    all.extend(Stage::VARIANTS.iter().map(|&v| constant("STAGE", v, v as u32)));
    all.extend(oxccl_device::registry::all().map(|t| constant("ALGORITHM", t.name, t.id.0)));
    all.extend(Modes::all().iter_names().map(|(n, v)| constant("MODE", n, v.bits())));
    all.extend(Capabilities::all().iter_names().map(|(n, v)| constant("CAPABILITY", n, v.bits())));
    all
}

fn compile(conditions: &[String]) -> Result<(), String> {
    let mut source = String::new();
    for header in ["assert.h", "stdalign.h", "stddef.h", "oxccl_kernel.h"] {
        source += &format!("#include <{header}>\n");
    }
    for condition in conditions {
        source += &format!("static_assert({condition}, \"{condition}\");\n");
    }
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, source).unwrap();
    let output = oxccl_build::Target::Host
        .compiler(oxccl_build::Language::C)
        .unwrap()
        .args(["-fsyntax-only", "-Werror", "-x", "c"])
        .arg(concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include"))
        .arg(file.path())
        .output()
        .expect("a C compiler");
    if output.status.success() {
        Ok(())
    } else {
        Err(String::from_utf8_lossy(&output.stderr).into())
    }
}

#[test]
fn the_header_agrees_with_rust_field_by_field() {
    compile(&conditions()).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
fn the_names_of_release_0_1_still_compile() {
    let conditions = [
        "sizeof(OxcclHeader) == 16 && sizeof(OxcclSeat) == 8 && sizeof(OxcclSpan) == 8",
        "offsetof(OxcclRoute, seats) == 40 && offsetof(OxcclRoute, spans) == 44",
        "OXCCL_MODE_CLOSE_BARRIER == 1 && OXCCL_CAPABILITY_STREAM == 32",
    ];
    compile(&conditions.map(String::from)).unwrap_or_else(|errors| panic!("{errors}"));
}

#[test]
fn a_wrong_offset_would_be_caught() {
    let errors = compile(&["offsetof(OxcclOpParam, count) == 0".into()]).unwrap_err();
    assert!(errors.contains("count) == 0"), "{errors}");
}
