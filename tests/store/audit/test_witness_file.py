from sayso.store.audit.witness_file import Sighting, WitnessFile, sightings
from sayso.store.backends.sqlite import Sqlite


def test_a_sighting_replaces_only_a_line_from_before_its_transaction(tmp_path):
    file = WitnessFile(Sqlite(tmp_path / "store.db"), "id")
    one, other, later = (Sighting(0, run, 1, "hash") for run in ("run_a", "run_b", "run_c"))
    when_both_began = file.lines()
    file.write(one, when_both_began)
    file.write(other, when_both_began)
    assert sorted(sightings(file.lines())) == [one, other]
    file.write(later, file.lines())
    assert sorted(sightings(file.lines())) == [other, later]
