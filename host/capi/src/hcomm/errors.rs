//! CANN's error manager, through which other libraries feed `aclGetRecentErrMsg`.

use oxccl_hccl::ffi::{In, Str, int32_t, report};
use oxccl_plan::Result;

use super::releases::since_release;
use crate::exports::exports;

since_release! { int32_t;
    // CANN has a sentence for each code. This only lists the fields.
    fn ReportPredefinedErrMsgForC(
        code: Str<'_>,
        #[len(count)] keys: In<'_, Str<'_>>,
        #[len(count)] values: In<'_, Str<'_>>,
        count: u64,
    ) {
        let text = |text: &Str<'_>, name| text.get(name).map(|it| it.to_string_lossy().to_string());
        let field = |(key, value)| Ok(format!("{}[{}]", text(key, "keys")?, text(value, "values")?));
        let (code, pairs) = (text(&code, "code")?, keys.get("keys")?.iter().zip(values.get("values")?));
        let fields = pairs.map(field).collect::<Result<Vec<_>>>()?;
        report::set_recent(format!("{code}: {}", fields.join(", ")));
        Ok(())
    }
}

exports! { (), "";
    // What `sdk/errors.c` calls, once it has filled in its format.
    fn oxccl_report_error(line: Str<'_>) {
        line.get("line").map(|line| report::set_recent(line.to_string_lossy().into()))
    }
}
