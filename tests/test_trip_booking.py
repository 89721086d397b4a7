"""The trip example, killed while it books and again while it cancels."""

from pathlib import Path

from support.workers import start_module, wait_until

EXAMPLES = str(Path(__file__).parent.parent / "examples")


def test_every_booking_is_reversed_exactly_once(tmp_path):
    def read_requests():
        path = tmp_path / "agency.log"
        lines = path.read_text().splitlines() if path.exists() else []
        return [line.rsplit(" ", 1)[0] for line in lines]

    for request in ("booked hotel", "cancelled hotel"):
        with start_module("trip_booking", cwd=tmp_path, PYTHONPATH=EXAMPLES):
            wait_until(lambda request=request: request in read_requests())
    with start_module("trip_booking", cwd=tmp_path, PYTHONPATH=EXAMPLES) as process:
        assert process.wait() == 0
    assert read_requests() == [
        "booked flight",
        "booked hotel",
        "cancelled hotel",
        "cancelled flight",
    ]
    output = (tmp_path / "output.log").read_text()
    assert output.endswith("undone: book_item [hotel]\nundone: book_item [flight]\n")
