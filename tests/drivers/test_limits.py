import pytest

from nacre._drivers.limits import Limits, parse_limits
from nacre._drivers.spec import DriverError

NONE = {"cpu": None, "memory": None, "pids": None}


@pytest.mark.parametrize(
    ("name", "text", "value"),
    [
        ("cpu", "500m", 500),
        ("cpu", "2.5", 2500),
        ("cpu", ".07", 70),
        ("cpu", "2", 2000),
        ("memory", "512Mi", 512 << 20),
        ("memory", "1.5Gi", 3 << 29),
        ("memory", "8G", 8_000_000_000),
        ("memory", "5000k", 5_000_000),
        ("memory", "4194304", 4 << 20),
        ("pids", "1", 1),
    ],
)
def test_quantities(name, text, value):
    assert parse_limits(**NONE | {name: text}) == Limits(**{name: value})


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("cpu", ["", "0", "-1", "9m", "1.5m", "1Gi", "nan", "inf", "1e3", "٢", "1,5", "9" * 5000]),
        ("memory", ["", "0", "512", "512m", "4GB", "Gi", ".Gi", "2Pi", "4 Gi"]),
        ("pids", ["0", "1.5", "1k", "max", "4194305"]),
    ],
)
def test_what_is_no_usable_quantity_is_refused(name, texts):
    for text in texts:
        with pytest.raises(DriverError, match=f"^--{name} "):
            parse_limits(**NONE | {name: text})
