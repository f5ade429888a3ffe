//! The documented grammar of `HCCL_ALGO`, which a communicator's `hcclAlgo` shares.

const OPERATORS: [&str; 12] = [
    "allreduce",
    "reduce",
    "broadcast",
    "allgather",
    "reducescatter",
    "scatter",
    "alltoall",
    "send",
    "receive",
    "gather",
    "sendrecv",
    "others",
];
const LEVELS: [&str; 4] = ["level0", "level1", "level2", "level3"];
const NAMES: [&str; 12] = [
    "NA",
    "null",
    "ring",
    "pipeline",
    "fullmesh",
    "H-D_R",
    "pairwise",
    "NHR",
    "NHR_V1",
    "AHC",
    "AHC_BROKE",
    "NB",
];

/// Checks `levels`, or `operator=levels` items joined by `/`, where `levels` is `levelK:name` items
/// joined by `;`. Spaces are dropped, and empty text is fine. The error says what was expected.
pub(crate) fn check_algorithm(text: &str) -> Result<(), &'static str> {
    let text: String = text.split_whitespace().collect();
    if text.is_empty() {
        return Ok(());
    }
    if !text.contains(['=', '/']) {
        return check_levels(&text);
    }
    let mut seen = Vec::new();
    for item in text.split('/') {
        let (operator, levels) =
            item.split_once('=').ok_or("operator=levels in every item that / separates")?;
        if !OPERATORS.contains(&operator) {
            return Err("an operator among allreduce, reduce, broadcast, allgather, \
                        reducescatter, scatter, alltoall, send, receive, gather, sendrecv and \
                        others");
        }
        if seen.contains(&operator) {
            return Err("each operator at most once");
        }
        seen.push(operator);
        check_levels(levels)?;
        if levels.split(';').any(|level| level == "level0:null") {
            return Err("a name other than null for an operator's level0");
        }
    }
    Ok(())
}

fn check_levels(text: &str) -> Result<(), &'static str> {
    let mut seen = Vec::new();
    for item in text.split(';') {
        let (level, name) = item
            .split_once(':')
            .filter(|(level, _)| LEVELS.contains(level))
            .ok_or("levelK:name items joined by ; with K from 0 to 3")?;
        if seen.contains(&level) {
            return Err("each level at most once");
        }
        seen.push(level);
        if !NAMES.contains(&name) {
            return Err("an algorithm among NA, null, ring, pipeline, fullmesh, H-D_R, pairwise, \
                        NHR, NHR_V1, AHC, AHC_BROKE and NB");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_documented_forms_pass() {
        for text in [
            "",
            "level0:null",
            " level3 : NB; level1:H-D_R;level0:NA;level2:NHR_V1",
            "allreduce=level0:NA;level1:ring/alltoall=level1:pairwise",
            "scatter=level1:null/others=level1:AHC_BROKE",
        ] {
            assert_eq!(check_algorithm(text), Ok(()), "{text}");
        }
    }

    #[test]
    fn each_mistake_is_named() {
        for (text, expected) in [
            ("ring", "levelK:name"),
            ("level4:ring", "levelK:name"),
            ("level1:ring;", "levelK:name"),
            (";level1:ring", "levelK:name"),
            ("reduce=", "levelK:name"),
            ("level1:Ring", "an algorithm"),
            ("level1:ring;level1:NB", "each level"),
            ("level1:ring/reduce=level1:NB", "operator=levels"),
            ("reduce=level1:NB/", "operator=levels"),
            ("AllReduce=level1:ring", "an operator among"),
            ("reduce=level1:NB/reduce=level2:NB", "each operator"),
            ("reduce=level1:NB;level0:null", "other than null"),
        ] {
            let error = check_algorithm(text).expect_err(text);
            assert!(error.contains(expected), "{text}: {error}");
        }
    }
}
