//! The three operators on tensors that torch_npu's communication needs: a copy, and fills with ones
//! and zeros. It gathers into a list by copies, and its barrier sums a tensor of ones.
//!
//! Each has two calls: the first checks its tensors and gives an executor, and the second queues
//! that once. No header declares them, since torch_npu looks them up by name.

use std::ffi::c_void;
use std::sync::Mutex;

use oxccl_hccl::ffi::{Array, In, Out, aclError, lock, report};
use oxccl_plan::Result;

use super::queue::Task;
use super::strided::{Source, StridedCopy, StridedView};
use super::{RT_FEATURE_NOT_SUPPORT, aclrtStream, exhausted, stream, unknown};
use crate::exports::exports;
use crate::handles::{Handle, Table};

const ACLNN_PARAM_INVALID: u32 = 161_002;

/// The `aclFormat`s in which strides alone say where an element is.
const PLAIN_FORMATS: [i32; 7] = [0, 1, 2, 27, 30, 35, 47];

static TENSORS: Table<Mutex<Option<Tensor>>, 0xc8> = Table::new();
static EXECUTORS: Table<Mutex<Option<StridedCopy>>, 0xc9> = Table::new();

#[derive(Clone, Debug)]
struct Tensor {
    data_type: i32,
    shape: Vec<usize>,
    view: StridedView,
}

/// The size of an `aclDataType`'s elements, and the bits of its 1.
fn element(data_type: i32) -> Result<(usize, u128)> {
    let (single, double) = (1_f32.to_bits().into(), 1_f64.to_bits().into());
    Ok(match data_type {
        // Integers, and bool.
        2 | 4 | 12 => (1, 1),
        6 | 7 => (2, 1),
        3 | 8 => (4, 1),
        9 | 10 => (8, 1),
        // fp8e5m2, fp8e4m3, fp16, bf16, fp32, fp64, and complex numbers of the last two.
        35 => (1, 0x3c),
        36 => (1, 0x38),
        1 => (2, 0x3c00),
        27 => (2, 0x3f80),
        0 => (4, single),
        11 => (8, double),
        16 => (8, single),
        17 => (16, double),
        _ => {
            let expect = "an integer, bool, or a usual float of whole bytes";
            return Err(report::invalid(RT_FEATURE_NOT_SUPPORT, "dataType", data_type, expect));
        }
    })
}

fn sizes(values: Array<'_, i64>, name: &'static str) -> Result<Vec<usize>> {
    let values = values.get(name).map_err(|error| error.with_status(ACLNN_PARAM_INVALID))?;
    values.iter().map(|&value| size(value, name)).collect()
}

fn size(value: i64, name: &'static str) -> Result<usize> {
    value.try_into().map_err(|_| report::invalid(ACLNN_PARAM_INVALID, name, value, "0 or more"))
}

fn find(handle: Handle, name: &'static str) -> Result<Tensor> {
    TENSORS.get(handle).and_then(|slot| lock(slot).clone()).ok_or_else(|| unknown(name, handle))
}

/// `source` as a tensor of `target`'s shape, which repeats the dimensions that it lacks or has as 1.
fn broadcast(source: Tensor, target: &Tensor) -> Result<StridedView> {
    if source.data_type != target.data_type {
        let text = "a copy that converts its elements is not supported on a CPU";
        return Err(report::error(RT_FEATURE_NOT_SUPPORT, text));
    }
    let misfit = || {
        let expect = format_args!("a shape that broadcasts to {:?}", target.shape);
        report::invalid(ACLNN_PARAM_INVALID, "src", format_args!("{:?}", source.shape), expect)
    };
    let lacking = target.shape.len().checked_sub(source.shape.len()).ok_or_else(misfit)?;
    let mut strides = vec![0; lacking];
    for (index, &length) in source.shape.iter().enumerate() {
        if length != 1 && length != target.shape[lacking + index] {
            return Err(misfit());
        }
        strides.push(if length == 1 { 0 } else { source.view.strides[index] });
    }
    Ok(StridedView { strides, ..source.view })
}

/// The first call of each operator. `source` makes the copy's source from its target.
fn prepare(
    target: Handle,
    source: impl FnOnce(&Tensor) -> Result<Source>,
    workspace: Out<'_, u64>,
    executor: Out<'_, Handle>,
) -> Result<()> {
    let (workspace, executor) =
        (workspace.required("workspaceSize")?, executor.required("executor")?);
    let target = find(target, "selfRef")?;
    let (source, (bytes, _)) = (source(&target)?, element(target.data_type)?);
    // SAFETY: the program keeps a tensor's memory, as it described that to `aclCreateTensor`, until
    // its operators have run. `broadcast` gives a source the target's shape.
    let copy = unsafe { StridedCopy::new(target.shape, bytes, target.view, source) };
    let handle = EXECUTORS.insert(|slot| *lock(slot) = Some(copy));
    executor.write(handle.ok_or_else(|| exhausted("executors"))?);
    workspace.write(0);
    Ok(())
}

/// The second call of each operator, which uses its executor up.
fn execute(executor: Handle, on: aclrtStream) -> Result<()> {
    let copy = EXECUTORS.remove(executor, |slot| lock(slot).take()).flatten();
    let (copy, stream) =
        (copy.ok_or_else(|| unknown("executor", executor))?, stream::or_default(on)?);
    stream.refuse_capture()?;
    stream.push([Task::StridedCopy(Box::new(copy))]).map(drop)
}

exports! { *mut c_void, "";
    // The offset and the strides count elements.
    fn aclCreateTensor(
        #[len(dimensions)] shape: In<'_, i64>,
        dimensions: u64,
        data_type: i32,
        #[len(dimensions)] strides: In<'_, i64>,
        offset: i64,
        format: i32,
        _storage_shape: *const i64,
        _storage_dimensions: u64,
        data: *mut c_void,
    ) {
        if !PLAIN_FORMATS.contains(&format) {
            let expect = "one without tiles, such as ACL_FORMAT_ND";
            return Err(report::invalid(RT_FEATURE_NOT_SUPPORT, "format", format, expect));
        }
        let (shape, strides) = (sizes(shape, "viewDims")?, sizes(strides, "stride")?);
        let (bytes, _) = element(data_type)?;
        let view = StridedView {
            address: data.expose_provenance() + size(offset, "offset")? * bytes,
            strides: strides.into_iter().map(|stride| stride * bytes).collect(),
        };
        let handle = TENSORS.insert(|slot| *lock(slot) = Some(Tensor { data_type, shape, view }));
        handle.map(Into::into).ok_or_else(|| exhausted("tensors"))
    }
}

exports! { aclError, "";
    // Null is accepted, since torch_npu also destroys what `aclCreateTensor` refused to make.
    fn aclDestroyTensor(tensor: Handle) {
        let removed = TENSORS.remove(tensor, |slot| *lock(slot) = None);
        removed.or((tensor == Handle::NULL).then_some(())).ok_or_else(|| unknown("tensor", tensor))
    }

    fn aclnnInplaceCopyGetWorkspaceSize(
        target: Handle,
        source: Handle,
        workspace: Out<'_, u64>,
        executor: Out<'_, Handle>,
    ) {
        let source = |target: &Tensor| broadcast(find(source, "src")?, target).map(Source::View);
        prepare(target, source, workspace, executor)
    }

    fn aclnnInplaceOneGetWorkspaceSize(target: Handle, workspace: Out<'_, u64>, executor: Out<'_, Handle>) {
        let one = |target: &Tensor| Ok(Source::Element(element(target.data_type)?.1.to_le_bytes()));
        prepare(target, one, workspace, executor)
    }

    fn aclnnInplaceZeroGetWorkspaceSize(target: Handle, workspace: Out<'_, u64>, executor: Out<'_, Handle>) {
        prepare(target, |_| Ok(Source::Element([0; _])), workspace, executor)
    }

    fn aclnnInplaceCopy(_workspace: *mut c_void, _size: u64, executor: Handle, on: aclrtStream) {
        execute(executor, on)
    }

    fn aclnnInplaceOne(_workspace: *mut c_void, _size: u64, executor: Handle, on: aclrtStream) {
        execute(executor, on)
    }

    fn aclnnInplaceZero(_workspace: *mut c_void, _size: u64, executor: Handle, on: aclrtStream) {
        execute(executor, on)
    }
}
