"""Office number formats that anydoc does not apply, which would leave dates as serial numbers."""

import re
from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal

from .ooxml import Package, is_true

_FORMAT_LITERAL = re.compile(
    r'"[^"]*"|\[(?!h+\])[^\]]*\]|[\\_*].|general|g/\w+|e[+-]', re.IGNORECASE
)
# Built-in formats of Chinese, Japanese, Korean and Thai Excel (ECMA-376 part 1, 18.8.30).
_LOCALE_DATE_IDS = {str(n) for n in (*range(27, 37), *range(50, 59), *range(71, 79), 81)}
_DATE_TIME_ID = "22"
_SECONDS_PER_DAY = 86_400


def normalize_date_formats(package: Package) -> None:
    """Replace a workbook's locale-specific and era date formats with the generic one."""
    for part in package.find_parts(package.main_part, "styles"):
        styles = package.parse_part(part)
        codes = {
            element.get("numFmtId"): _strip_literals(element.get("formatCode", ""))
            for element in styles.iterfind("{*}numFmts/{*}numFmt")
        }
        date_ids = _LOCALE_DATE_IDS - codes.keys()
        date_ids |= {format_id for format_id, code in codes.items() if _has_era_year(code)}
        for style in styles.iterfind("{*}cellXfs/{*}xf"):
            if style.get("numFmtId") in date_ids:
                style.set("numFmtId", _DATE_TIME_ID)


def format_chart_values(package: Package) -> None:
    """Write the cached dates, times and percentages of each chart as text."""
    for part in package.find_all_parts("chart"):
        chart = package.parse_part(part)
        is_1904 = any(is_true(flag.get("val", "1")) for flag in chart.iterfind("{*}date1904"))
        epoch = datetime(1904, 1, 1) if is_1904 else datetime(1899, 12, 30)
        for cache in chart.iter("{*}numCache", "{*}numLit"):
            default_code = _strip_literals(cache.findtext("{*}formatCode", ""))
            for value in cache.iterfind("{*}pt/{*}v"):
                code = _strip_literals(value.getparent().get("formatCode", "")) or default_code
                with suppress(ValueError, ArithmeticError):  # Such as "#N/A", which is kept.
                    value.text = _format_value(value.text or "", code, epoch)


def _strip_literals(code: str) -> str:
    """The placeholders of a format code's first section. Excel allows 255 characters."""
    return _FORMAT_LITERAL.sub("", code[:255]).partition(";")[0].lower()


def _has_era_year(code: str) -> bool:
    return "e" in code and not re.search("[0#?@]", code)


def _format_value(text: str, code: str, epoch: datetime) -> str:
    if "%" in code:
        return f"{Decimal(f'{float(text) * 100:.15g}'):f}%"
    has_time = "h" in code or "s" in code
    has_date = "y" in code or "d" in code or _has_era_year(code) or ("m" in code and not has_time)
    if not (has_date or has_time):
        return text
    seconds = round(float(text) * _SECONDS_PER_DAY)
    if not has_date:
        return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"
    timestamp = epoch + timedelta(seconds=seconds)
    return str(timestamp if has_time else timestamp.date())
