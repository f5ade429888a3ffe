//! Checks the headers against this crate, by compiling assertions written from the Rust.

use std::collections::BTreeSet;

use oxccl_build::{Language, Target};

use oxccl::{DataType, ReduceOp, Status};
use oxccl_hccl::operators::types::HcclSendRecvItem;
use oxccl_shared::chip::CommProtocol;
use strum::VariantArray;

use crate::exports::{Prototype, RecordLayout, layout};
use crate::hccl::{config, control};
use crate::{acl, hcomm};

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/include");
const HEADERS: &[&str] = &[
    "oxccl/stand_in.h",
    "securec.h",
    "hccl/hccl_inner.h",
    "hccl/hccl_rank_graph.h",
    "hccl/hccl_res.h",
    "hccl/hccl_res_expt.h",
    "hccl/hcomm_primitives.h",
    "acl/acl_kernel.h",
    "oxccl/algorithms.h",
    "hccl/hccl.h",
    "hccl/hccl_comm.h",
    "hccl/hccl_graph.h",
    "hccl/hccl_types.h",
    "acl/acl.h",
    "acl/acl_prof.h",
    "acl/acl_rt.h",
];

/// What the library exports and none of [`HEADERS`] declares, by the start of its name.
const UNDECLARED: &[&str] = &[
    "OxcclExplainKernel",
    "OxcclKernelLaunches",
    "ReportPredefinedErrMsgForC",
    "aclCreateTensor",
    "aclDestroyTensor",
    "aclnn",
    "oxccl_report_error",
];

fn signatures() -> impl Iterator<Item = &'static Prototype> {
    let is_declared = |it: &&Prototype| !UNDECLARED.iter().any(|name| it.name.starts_with(name));
    inventory::iter::<Prototype>.into_iter().filter(is_declared)
}

fn c_type(rust: &str) -> String {
    // The operators' own names for their pointers.
    let rust = match rust.split('<').next().unwrap().trim() {
        "Buf" => "*mut c_void",
        "ConstBuf" | "Counts" | "CountMatrix" => "*const c_void",
        "Items" => "*mut HcclSendRecvItem",
        _ => rust.trim(),
    };
    if let Some((pointer, pointee)) = rust.strip_suffix('>').and_then(|it| it.split_once('<')) {
        let pointee = pointee.split_once(',').map_or("c_char", |(_lifetime, pointee)| pointee);
        let is_const = ["In", "Str"].contains(&pointer.trim());
        return c_type(&format!("*{} {pointee}", if is_const { "const" } else { "mut" }));
    }
    match rust.trim_start_matches('*').trim().split_once(' ').unwrap_or(("", rust)) {
        ("mut", pointee) => format!("{} *", c_type(pointee)),
        ("const", pointee) => format!("{} const *", c_type(pointee)),
        (_, name @ ("u32" | "u64")) => format!("uint{}_t", &name[1..]),
        (_, name @ ("i32" | "i64")) => format!("int{}_t", &name[1..]),
        (_, "usize") => "size_t".into(),
        (_, "f32") => "float".into(),
        (_, "()" | "Byte") => "void".into(),
        (_, name) => name.trim_start_matches("c_").into(),
    }
}

layout!(HcclSendRecvItem { sendRecvType, buf, count, dataType, remoteRank });

/// What the headers must say, as C++ conditions.
fn conditions() -> Vec<String> {
    let mut all = Vec::new();
    for RecordLayout { name, size_and_alignment: [size, alignment], fields } in
        inventory::iter::<RecordLayout>
    {
        all.push(format!("sizeof({name}) == {size} && alignof({name}) == {alignment}"));
        for (field, offset) in *fields {
            all.push(format!("offsetof({name}, {}) == {offset}", field.trim_start_matches("r#")));
        }
    }
    assert!(!all.is_empty());
    all.extend(signatures().map(|Prototype { name, result, parameters }| {
        let parameters: Vec<_> = parameters.iter().map(|parameter| c_type(parameter)).collect();
        format!(
            "std::is_same<decltype({name}), {} ({})>::value",
            c_type(result),
            parameters.join(", ")
        )
    }));

    let upper = |name: String| name.to_uppercase().replace("BF16", "BFP16");
    let types = DataType::VARIANTS
        .iter()
        .filter(|v| v.is_hccl())
        .map(|&v| (format!("HCCL_DATA_TYPE_{}", upper(v.to_string())), v as u32));
    let ops = ReduceOp::VARIANTS
        .iter()
        .filter(|v| v.is_hccl())
        .map(|&v| (format!("HCCL_REDUCE_{}", upper(v.to_string())), v as u32));
    let named = [
        ("HCCL_E_PARA", Status::Parameter as u32),
        ("HCCL_E_PTR", Status::Pointer as u32),
        ("HCCL_E_INTERNAL", Status::Internal as u32),
        ("HCCL_E_NOT_SUPPORT", Status::NotSupported as u32),
        ("HCCL_E_NOT_FOUND", Status::NotFound as u32),
        ("HCCL_E_UNAVAIL", Status::Unavailable as u32),
        ("HCCL_E_SYSCALL", Status::Syscall as u32),
        ("HCCL_E_TIMEOUT", Status::Timeout as u32),
        ("HCCL_E_RUNTIME", Status::Runtime as u32),
        ("HCCL_E_REMOTE", Status::Remote as u32),
        ("HCCL_E_SUSPENDING", Status::Suspending as u32),
        ("HCCL_COMM_CONFIG_MAGIC_WORD", config::MAGIC),
        ("HCCL_COMM_CONFIG_VERSION", config::VERSION),
        ("HCCL_COMM_CONFIG_RESERVED", control::CAPABILITY),
        ("ACL_ERROR_INVALID_PARAM", acl::INVALID_PARAM),
        ("ACL_ERROR_RT_PARAM_INVALID", acl::RT_PARAM_INVALID),
        ("ACL_ERROR_RT_INVALID_DEVICEID", acl::RT_INVALID_DEVICEID),
        ("ACL_ERROR_RT_CONTEXT_NULL", acl::RT_CONTEXT_NULL),
        ("ACL_ERROR_RT_FEATURE_NOT_SUPPORT", acl::RT_FEATURE_NOT_SUPPORT),
        ("ACL_ERROR_RT_MEMORY_ALLOCATION", acl::RT_MEMORY_ALLOCATION),
        ("ACL_ERROR_RT_AICPU_EXCEPTION", acl::RT_AICPU_EXCEPTION),
        ("ACL_RT_BINARY_LOAD_OPT_CPU_KERNEL_MODE", hcomm::launch::CPU_KERNEL_MODE),
        ("ACL_RT_LAUNCH_KERNEL_ATTR_TIMEOUT", hcomm::launch::TIMEOUT),
        // The sizes in CANN 9.2.
        ("sizeof(ThreadConfig)", 32),
        ("sizeof(EndpointDesc)", 160),
        ("sizeof(CommLink)", 464),
        ("sizeof(HcclChannelDesc)", 496),
        ("sizeof(HcommBatchTransferDesc)", 64),
        ("ACL_RT_DEVICE_STATE_SET_PRE", acl::device::SET_PRE),
        ("ACL_RT_DEVICE_STATE_RESET_PRE", acl::device::RESET_PRE),
        ("ACL_MEMCPY_HOST_TO_DEVICE", acl::memory::HOST_TO_DEVICE),
        ("ACL_MEMCPY_DEVICE_TO_HOST", acl::memory::DEVICE_TO_HOST),
        ("ACL_EVENT_SYNC", acl::event::SYNC),
        ("ACL_CALLBACK_BLOCK", acl::callback::BLOCK),
        ("ACL_HOST", acl::system::RUNS_ON_HOST),
        ("ACL_OPT_STRONG_CONSISTENCY + 1", acl::system::OPTIONS as u32),
        ("ACL_PKG_NAME_DRIVER", acl::system::LAST_PACKAGE),
        ("ACL_ERROR_RT_STREAM_SUBSCRIBE", acl::RT_STREAM_SUBSCRIBE),
        ("ACL_ERROR_RT_STREAM_NO_CB_REG", acl::RT_STREAM_NO_CB_REG),
        ("ACL_ERROR_RT_REPORT_TIMEOUT", acl::RT_REPORT_TIMEOUT),
        ("ACL_ERROR_RT_STREAM_SYNC_TIMEOUT", acl::RT_STREAM_SYNC_TIMEOUT),
        ("ACL_ERROR_RT_EVENT_SYNC_TIMEOUT", acl::RT_EVENT_SYNC_TIMEOUT),
    ];
    let protocols =
        CommProtocol::VARIANTS.iter().map(|&v| (format!("COMM_PROTOCOL_{v}"), v as u32));
    let for_kernels =
        types.clone().chain(ops.clone()).map(|(name, v)| (name.replace("HCCL", "HCOMM"), v));
    let constants = for_kernels
        .chain(protocols)
        .chain(types)
        .chain(ops)
        .chain(named.map(|(name, value)| (name.to_owned(), value)));
    all.extend(constants.map(|(name, value)| format!("{name} == {value}")));
    all
}

fn assert_all(conditions: &[String]) -> Result<(), String> {
    let headers = HEADERS.iter().chain(&["cstddef", "type_traits"]);
    let includes = headers.map(|header| format!("#include <{header}>\n"));
    let assertions = conditions.iter().map(|one| format!("static_assert({one}, \"\");\n"));
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, includes.chain(assertions).collect::<String>()).unwrap();
    let mut command = Target::Host.compiler(Language::Cpp).unwrap();
    command.args(["-fsyntax-only", "-Werror", "-I", INCLUDE, "-x", "c++"]).arg(file.path());
    let output = command.output().expect("a C++ compiler");
    output.status.success().then_some(()).ok_or(String::from_utf8_lossy(&output.stderr).into())
}

#[test]
fn every_signature_layout_and_number_agrees() {
    assert_all(&conditions()).unwrap_or_else(|errors| panic!("{errors}"));
    assert!(
        assert_all(&["std::is_same<decltype(aclFinalize), aclError (int)>::value".into()]).is_err()
    );
}

#[test]
fn every_function_declared_is_exported() {
    let text: String = HEADERS
        .iter()
        .map(|header| std::fs::read_to_string(format!("{INCLUDE}/{header}")).unwrap())
        .collect();
    let is_declaration = |line: &&str| {
        line.starts_with(char::is_alphabetic)
            && !line.starts_with("static")
            && !line.starts_with("typedef")
    };
    let names = text
        .lines()
        .filter(is_declaration)
        .filter_map(|line| line.split_once('(')?.0.rsplit([' ', '*']).next());
    let inner =
        text.lines().filter_map(|line| line.strip_prefix("__typeof__")?.split([' ', ';']).nth(1));
    let names = names.chain(inner);
    assert_eq!(
        names.collect::<BTreeSet<_>>(),
        signatures().map(|signature| signature.name).collect()
    );
}
