//! The manual lists every variable that the parser reads.

use std::cell::RefCell;

use oxccl::select::Settings;

#[test]
fn every_variable_is_in_the_manual() {
    let pages =
        [include_str!("../../../docs/environment.md"), include_str!("../../../docs/stand-in.md")];
    // These make the parser read others.
    let set = [
        ("OXCCL_SOC", "A3"),
        ("HCCL_WHITELIST_DISABLE", "0"),
        ("HCCL_RDMA_QPS_PER_CONNECTION", "2"),
    ];
    let names = RefCell::new(Vec::new());
    Settings::parse(|name| {
        names.borrow_mut().push(format!("`{name}`"));
        set.iter().find(|one| one.0 == name).map(|one| one.1.into())
    });
    assert!(names.borrow().len() > 30);
    for name in names.take() {
        assert!(pages.iter().any(|page| page.contains(&name)), "{name}");
    }
}
