"""Groups that outgrow memory, and loops."""

import random
from pathlib import Path

from conftest import files_in

import mayflow


def peak_mib():
    # `getrusage` would start from the peak of the worker that started this process.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) >> 10


def hot(mebibytes):
    return mayflow.from_items([0]).flat_map(
        lambda _: (("hot", bytes([n % 256]) * 1024) for n in range(mebibytes << 10))
    )


def test_a_group_and_both_sides_of_a_join_stream():
    def summary(pairs):
        yield sum(1 for _ in pairs), peak_mib()

    with mayflow.Client(settings={"mapreduce.task.io.sort.mb": 8}):
        few = mayflow.from_items([("hot", 1), ("hot", 2)])
        baseline = max(few.map(lambda _: peak_mib()).collect())
        values = hot(150).group_by_key().flat_map(lambda pair: pair[1])
        for dataset, copies in [(values, 1), (hot(150).join(few), 2), (few.join(hot(150)), 2)]:
            [(count, peak)] = dataset.map_partitions(summary).collect()
            assert count == copies * 150 * 1024 and peak < baseline + 50


def test_connected_components_by_persist_leave_no_data_behind():
    # A path, along which a label moves one step in each round, and some other edges.
    rng = random.Random(5)
    edges = [(node, node + 1) for node in range(14)] + [
        (rng.randrange(100, 110), rng.randrange(100, 110)) for _ in range(6)
    ]
    expected = {node: node for edge in edges for node in edge}
    for first, second in edges * len(edges):
        expected[first] = expected[second] = min(expected[first], expected[second])
    with mayflow.Client():
        neighbours = mayflow.from_items(edges, 2).flat_map(lambda edge: [edge, edge[::-1]]).persist()
        labels = neighbours.map(lambda edge: (edge[0], edge[0]))
        for _ in range(15):
            offers = neighbours.join(labels).map(lambda pair: pair[1])
            labels = labels.union(offers).reduce_by_key(min).persist()
            assert len(files_in("store/intermediate")) < 12
        assert dict(labels.collect()) == expected
    assert files_in("store/intermediate") == files_in("store/scratch") == []
