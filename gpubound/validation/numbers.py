"""Parsing formatted numbers: decimal marks, digit grouping, currencies and percentages."""

import math
import re
import unicodedata
from collections.abc import Iterable
from typing import Any

_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "missing", "?", "-", "--", "."}
# ISO 4217's codes, and the usual short names that are letters and not signs.
_CURRENCIES = frozenset(
    """AED AFN ALL AMD ANG AOA ARS AUD AWG AZN BAM BBD BDT BGN BHD BIF BMD BND BOB BRL BSD BTN BWP
    BYN BZD CAD CDF CHF CLP CNY COP CRC CUP CVE CZK DJF DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP GEL
    GHS GIP GMD GNF GTQ GYD HKD HNL HTG HUF IDR ILS INR IQD IRR ISK JMD JOD JPY KES KGS KHR KMF KPW
    KRW KWD KYD KZT LAK LBP LKR LRD LSL LYD MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MYR MZN
    NAD NGN NIO NOK NPR NZD OMR PAB PEN PGK PHP PKR PLN PYG QAR RON RSD RUB RWF SAR SBD SCR SDG SEK
    SGD SHP SLE SOS SRD SSP STN SYP SZL THB TJS TMT TND TOP TRY TTD TWD TZS UAH UGX USD UYU UZS VES
    VND VUV WST XAF XCD XOF XPF YER ZAR ZMW ZWG
    Fr Ft Kč KSh Ksh Kr R RM RMB Rp Rs S/ TL Tk kr lei zł руб грн лв 元 円 원""".split()  # noqa: RUF001, SIM905
)
_AMOUNT_WITH_CURRENCY = re.compile(
    r"([-+(]?)([^\d\s.,()+-]*)(\.?\s+|(?<=[^\W\d])\.|)(.*?)(\s*)([^\d\s.,()]*)\.?(\)?)"
)
_MAX_NUMBER_LENGTH = 64  # characters
_SPACING = r" \xa0\u2009\u202f'\u2019"  # other ways to group digits


def _compile_pattern(decimal: str, grouping: str) -> re.Pattern[str]:
    integer = rf"\d+|[1-9]\d{{0,2}}(?:[{grouping}{_SPACING}]\d{{3}})+"
    if grouping == ",":
        integer += r"|[1-9]\d?(?:,\d\d)+,\d{3}"  # as in India: 12,34,567
    return re.compile(rf"[+-]?(?:(?:{integer})(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[+-]?\d+)?")


# Without a known decimal mark, "1,234" is no number.
_PATTERNS = {
    ".": _compile_pattern(".", ","),
    ",": _compile_pattern(",", "."),
    None: _compile_pattern(".", ""),
}


def split_currency(cell: str) -> tuple[str, str]:
    """Return the amount and the currency, which is empty if the cell has none."""
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    if not (parts := len(text) < _MAX_NUMBER_LENGTH and _AMOUNT_WITH_CURRENCY.fullmatch(text)):
        return text, ""
    sign, prefix, separator, amount, _, suffix, closing = parts.groups()
    currency = prefix or suffix
    # One letter joined to an integer, as in R12, or letters before zeros, are more often an id.
    is_joined = not (separator or suffix or "." in amount or "," in amount)
    is_delimited = not (is_joined and (len(currency) < 2 or amount.startswith("0")))
    has_symbol = len(currency) <= 4 and "Sc" in map(unicodedata.category, currency)
    if not (prefix and suffix) and (has_symbol or (is_delimited and currency in _CURRENCIES)):
        return sign + amount + closing, currency
    return text, ""


def parse_number(cell: str, decimal: str | None) -> float:
    """Return the cell's value, or NaN. A currency and digit grouping are dropped; 5% is 0.05."""
    text = split_currency(cell)[0].lower()
    factor = 1.0
    if text.startswith("(") and text.endswith(")"):
        text, factor = text[1:-1].strip(), -1.0
    if text.endswith("%"):
        text, factor = text[:-1].strip(), factor * 100
    if not _PATTERNS[decimal].fullmatch(text):
        return math.nan
    mark = decimal or "."
    return float(re.sub(rf"[^\de+\-{mark}]", "", text).replace(mark, ".")) / factor


def is_number(cell: str) -> bool:
    """Return whether the cell is a number under either decimal mark."""
    return any(not math.isnan(parse_number(cell, mark)) for mark in ".,")


def is_missing(cell: str) -> bool:
    return cell.strip().lower() in _MISSING


def find_decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """Return the decimal mark that more cells require. Raise if all cells are ambiguous."""
    votes, ambiguous = {".": 0, ",": 0}, None
    for cell in cells:
        values = {mark: parse_number(cell, mark) for mark in votes}
        marks = [mark for mark, value in values.items() if not math.isnan(value)]
        if len(marks) == 1:
            votes[marks[0]] += 1
        # Semicolons indicate a locale in which 1.234 may mean 1234.
        elif marks and values["."] != values[","] and ("," in cell or separator == ";"):
            ambiguous = ambiguous or cell
    if any(votes.values()):
        return max(votes, key=votes.__getitem__)
    if ambiguous:
        raise ValueError(
            f"the mark in {ambiguous.strip()!r} may be a decimal mark or may group thousands; "
            "pass --decimal . or --decimal , to name the file's decimal mark"
        )
    return None


def infer_column_decimal_mark(
    cells: list[Any], name: str, default: str | None, is_typed: bool
) -> str | None:
    """Return the decimal mark of one column. Text in a frame, and money, may have their own."""
    texts = [cell for cell in cells if isinstance(cell, str)]
    has_amounts = any(split_currency(text)[1] for text in texts[:20])
    if not (is_typed or has_amounts) or not any(map(is_number, texts[:20])):
        return default
    if not is_typed and (default == "," or (default and any("," in text for text in texts))):
        return default
    try:  # in "2.678 €" the point may group thousands, as it does in files with semicolons
        return find_decimal_mark(texts, ";" if has_amounts else ",") or default
    except ValueError as error:
        cause, _, advice = str(error).partition("; ")
        advice = "convert the column to numbers" if is_typed else advice
        raise ValueError(f"in column {name!r}, {cause}; {advice}") from error


def list_currencies(cells: list[Any]) -> list[str]:
    texts = {cell for cell in cells if isinstance(cell, str)}
    marked = (text for text in texts if not (text[:1].isdigit() and text[-1:].isdigit()))
    return sorted({split_currency(text)[1] for text in marked} - {""})
