//! Shapes, layouts and the two rank mappings.

use oxccl::Topology;
use oxccl::topology::{Layout, Location, gcd};

use crate::{refused, shape, shuffled};

#[test]
fn a_shape_gives_its_servers_and_pods() {
    for (text, printed, servers, pods) in [
        ("3", "1x3", vec![3], vec![3]),
        (" 1x3\n", "1x3", vec![3], vec![3]),
        ("2x8", "2x8", vec![8, 8], vec![16]),
        ("2x3x4", "2x3x4", vec![4; 6], vec![12, 12]),
        ("1x2x4", "2x4", vec![4, 4], vec![8]),
        ("4/4", "2x1x4", vec![4, 4], vec![4, 4]),
        ("3+5", "3+5", vec![3, 5], vec![8]),
        ("8+8+4", "2x8+4", vec![8, 8, 4], vec![20]),
        ("2+3/4+5", "2+3/4+5", vec![2, 3, 4, 5], vec![5, 9]),
        ("1+2/1+2", "1+2/1+2", vec![1, 2, 1, 2], vec![3, 3]),
        ("2x2/3x2", "2x2/3x2", vec![2; 5], vec![4, 6]),
        ("2x8:8", "2x8:8", vec![16, 16], vec![32]),
    ] {
        let topology = shape(text);
        assert_eq!(topology.servers().map(<[_]>::len).collect::<Vec<_>>(), servers, "{text}");
        assert_eq!(topology.pods().map(<[_]>::len).collect::<Vec<_>>(), pods, "{text}");
        assert_eq!(topology.to_string(), printed);
        assert_eq!(shape(printed), topology);
        assert!(topology.is_consecutive());
    }
    assert_eq!(shape("2x2/2:1").locations()[6], Location { pod: 1, server: 2, module: 3 });
}

#[test]
fn a_wrong_shape_is_refused() {
    for text in
        ["", "0", "2x0", "x8", "2x", "-1", "+3", "3+", "2//2", "2X8", "1x2x3x4", "2x2x2+1", "٣"]
    {
        refused(text.parse::<Topology>(), "topology", "not a shape");
    }
}

#[test]
fn a_topology_past_the_limit_is_refused() {
    assert_eq!(shape("16x128x8").size(), Topology::MAX_RANKS);
    let huge = "99999999999999999999999";
    for text in ["16385", "2048x8+1", "4294967297", &format!("{huge}x{huge}x{huge}")] {
        refused(text.parse::<Topology>(), "topology", "1 to 16384 ranks");
    }
    refused(Topology::single(0), "topology", "1 to 16384 ranks");
    refused(Topology::of_servers(0..), "topology", "1 to 16384 ranks");
}

#[test]
fn gcd_is_the_true_one() {
    let cases: [(&[u32], u32); 6] = [
        (&[], 0),
        (&[0], 0),
        (&[4, 0, 8], 4),
        (&[35, 21], 7),
        (&[20, 50, 8], 2),
        (&[u32::MAX, 3], 3),
    ];
    for (numbers, expected) in cases {
        assert_eq!(gcd(numbers.iter().copied()), expected, "{numbers:?}");
    }
}

#[test]
fn each_layout_has_its_sizes_and_splits_unequal_groups() {
    for (text, modules, pods) in [
        ("3x4", [4, 3, 1], [4, 3, 1]),
        ("2x3x4", [4, 6, 1], [4, 3, 2]),
        ("2x8:8", [8, 4, 1], [16, 2, 1]),
        ("4+6", [2, 5, 1], [2, 5, 1]),
        ("3+5", [1, 8, 1], [1, 8, 1]),
        ("4x8/6x8", [8, 10, 1], [8, 2, 5]),
        ("2+4/6+6", [2, 9, 1], [2, 3, 3]),
    ] {
        let sizes = |layout| shape(text).hierarchy(layout).sizes();
        assert_eq!([sizes(Layout::Modules), sizes(Layout::Pods)], [modules, pods], "{text}");
        assert_eq!(sizes(Layout::Flattened), [1, shape(text).size(), 1]);
    }
}

#[test]
fn ranks_need_not_be_consecutive() {
    let topology = Topology::of_servers(["a", "b", "a", "b"]).unwrap();
    let hierarchy = topology.hierarchy(Layout::Modules);
    let group = |rank, level| hierarchy.group(rank, level).unwrap().collect::<Vec<_>>();
    assert_eq!(
        [group(1, 0), group(1, 1), group(2, 0), group(2, 1)],
        [[1, 3], [0, 1], [0, 2], [2, 3]]
    );
    assert_eq!(hierarchy.coordinates(1).unwrap(), [0, 1, 0]);
    assert!(!topology.is_consecutive());
    assert_eq!(shape("2x3").subset(&[5, 0, 3]).unwrap(), Topology::of_servers([7, 9, 7]).unwrap());
}

#[test]
fn the_mappings_are_inverses_and_groups_keep_to_their_links() {
    for text in ["1", "3x2", "2x3x4", "4+6", "2x2/4x2", "2+4/6+6", "2x2:4"] {
        let topology = shuffled(text);
        for layout in [Layout::Flattened, Layout::Modules, Layout::Pods] {
            let hierarchy = topology.hierarchy(layout);
            for (rank, level) in
                (0..topology.size()).flat_map(|r| (0..layout.levels()).map(move |l| (r, l)))
            {
                let index = hierarchy.index(rank, level).unwrap();
                assert_eq!(hierarchy.member(rank, level, index).unwrap(), rank);
                for (member, index) in hierarchy.group(rank, level).unwrap().zip(0..) {
                    let mut expected = hierarchy.coordinates(rank).unwrap();
                    expected[level] = index;
                    assert_eq!(hierarchy.coordinates(member).unwrap(), expected);
                    let [a, b] = [rank, member].map(|one| topology.locations()[one as usize]);
                    match (layout, level) {
                        (Layout::Modules, 0) => assert_eq!(a.module, b.module),
                        (Layout::Pods, 0) => assert_eq!(a.server, b.server),
                        (Layout::Pods, 1) => assert_eq!(a.pod, b.pod),
                        _ => {}
                    }
                }
            }
        }
    }
}

#[test]
fn the_mappings_check_their_arguments() {
    let hierarchy = shape("2x4").hierarchy(Layout::Modules);
    refused(hierarchy.index(8, 0), "rank", "8 ranks");
    refused(hierarchy.index(0, 2), "level", "2 levels");
    refused(hierarchy.member(0, 1, 2), "index", "2 ranks");
    refused(shape("2x4").subset(&[0, 8]), "member", "8 ranks");
}
