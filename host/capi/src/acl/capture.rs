//! Stream capture, on devices that have it. A stream under capture runs nothing: its copies and
//! `Inner` operators go into a model, which can be run any number of times.

use std::sync::Mutex;

use oxccl_hccl::ffi::{Out, aclError, lock, report};
use oxccl_plan::Result;

use super::memory::Copy;
use super::queue::Task;
use super::stream::{self, Stream};
use super::{RT_FEATURE_NOT_SUPPORT, RT_PARAM_INVALID, aclrtStream, exhausted, one_of, unknown};
use crate::comm::{self, OwnedCall};
use crate::device;
use crate::exports::exports;
use crate::handles::{Handle, Table};

type aclmdlRI = Handle;
type aclmdlRICaptureMode = u32;
type aclmdlRICaptureStatus = u32;

static MODELS: Table<Mutex<Vec<CapturedTask>>, 0xca> = Table::new();

#[derive(Clone, Debug)]
pub(crate) enum CapturedTask {
    Copy(Copy),
    /// Calls on one communicator, to run side by side.
    Calls(Handle, Vec<OwnedCall>),
}

impl Stream {
    /// The model that it is being captured into.
    pub fn model(&self) -> Option<&'static Mutex<Vec<CapturedTask>>> {
        MODELS.get((*lock(&self.capture))?)
    }

    /// Fails if the stream is under capture, for a task that a model cannot hold.
    pub fn refuse_capture(&self) -> Result<()> {
        let text = "a stream under capture takes only copies and Inner operators, outside groups";
        self.model().map_or(Ok(()), |_| Err(report::error(RT_FEATURE_NOT_SUPPORT, text)))
    }
}

exports! { aclError, "";
    // A mode only says which other calls a card forbids during the capture, so it is ignored.
    fn aclmdlRICaptureBegin(on: aclrtStream, mode: aclmdlRICaptureMode) {
        let mut capture = lock(&stream::or_default(on)?.capture);
        one_of(mode, 2, "mode")?;
        if !device::properties().captures_streams {
            let text = "streams are captured only under OXCCL_SOC";
            return Err(report::error(RT_FEATURE_NOT_SUPPORT, text));
        } else if capture.is_some() {
            let expect = "one that is not under capture";
            return Err(report::invalid(RT_PARAM_INVALID, "stream", on, expect));
        }
        *capture = Some(MODELS.insert(|_| ()).ok_or_else(|| exhausted("models"))?);
        Ok(())
    }

    fn aclmdlRICaptureGetInfo(
        on: aclrtStream,
        status: Out<'_, aclmdlRICaptureStatus>,
        model: Out<'_, aclmdlRI>,
    ) {
        let capture = *lock(&stream::or_default(on)?.capture);
        status.required("status")?.write(capture.is_some().into());
        model.write(capture.unwrap_or(Handle::NULL));
        Ok(())
    }

    fn aclmdlRICaptureEnd(on: aclrtStream, model: Out<'_, aclmdlRI>) {
        let model = model.required("modelRI")?;
        let idle =
            || report::invalid(RT_PARAM_INVALID, "stream", on, "one that is under capture");
        model.write(lock(&stream::or_default(on)?.capture).take().ok_or_else(idle)?);
        Ok(())
    }

    fn aclmdlRIExecuteAsync(model: aclmdlRI, on: aclrtStream) {
        let steps = lock(MODELS.get(model).ok_or_else(|| unknown("modelRI", model))?).clone();
        let stream = stream::or_default(on)?;
        stream.refuse_capture()?;
        steps.into_iter().try_for_each(|step| match step {
            CapturedTask::Copy(copy) => stream.push([Task::Copy(copy)]).map(drop),
            CapturedTask::Calls(handle, calls) => {
                let comm = comm::find(handle).and_then(|comm| comm.admit().map(|()| comm));
                let comm = comm.map_err(|error| error.with_status(RT_PARAM_INVALID))?;
                stream.push(calls.into_iter().map(|call| Task::Call(comm.defer(call)))).map(drop)
            }
        })
    }

    fn aclmdlRIDestroy(model: aclmdlRI) {
        MODELS.remove(model, |steps| lock(steps).clear()).ok_or_else(|| unknown("modelRI", model))
    }
}
