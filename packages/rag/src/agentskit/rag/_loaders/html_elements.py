"""Rewrites of HTML elements whose meaning the Markdown converter would change or drop."""

import re
from contextlib import suppress
from typing import TYPE_CHECKING

from .list_markers import format_ordinal

if TYPE_CHECKING:
    from turbohtml import Document, Element, Node

_MAX_CSS_RULES = 200  # Each rule costs one pass over the page.
_HIDING_STYLE = re.compile(
    r"(?<![\w-])(display\s*:\s*none|visibility\s*:\s*(hidden|collapse))", re.IGNORECASE
)
_SHOWING_STYLE = re.compile(
    r"(?<![\w-])(display\s*:\s*+(?!none)|visibility\s*:\s*visible)", re.IGNORECASE
)
_ZERO_FONT_SIZE = re.compile(r"font-size\s*:\s*0(px|pt|r?em|%)?\s*(;|!|$)", re.IGNORECASE)
_MATH_TEMPLATES = {
    "mfrac": r"\frac{{{}}}{{{}}}",
    "mroot": r"\sqrt[{1}]{{{0}}}",
    "msub": "{}_{{{}}}",
    "msup": "{}^{{{}}}",
    "msubsup": "{}_{{{}}}^{{{}}}",
    "munder": "{}_{{{}}}",
    "mover": "{}^{{{}}}",
    "munderover": "{}_{{{}}}^{{{}}}",
}


def get_child_elements(parent: Node, *tags: str) -> list[Element]:
    """The children of `parent` that are elements with one of `tags`, or with any tag."""
    return [
        child  # type: ignore[misc]
        for child in parent.children
        if (tag := getattr(child, "tag", None)) and (not tags or tag in tags)
    ]


def get_integer_attribute(element: Element, name: str, default: int) -> int:
    """The leading digits of an attribute, as browsers parse it."""
    value = element.attr(name)
    return int(match[1]) if value and (match := re.match(r"\s*\+?(\d{1,9})", value)) else default


def remove_hidden_elements(page: Document) -> bool:
    """Remove what attributes and embedded style sheets hide. Returns whether any of it had text."""
    hidden = _find_hidden_by_style_sheets(page)
    hidden.update(page.select("[hidden]:not([hidden=until-found]), dialog:not([open])"))
    for element in page.select("[style]"):
        style = element.attr("style") or ""
        # A container sets a zero font size for layout, and its children reset it.
        is_zero_size = _ZERO_FONT_SIZE.search(style) and not get_child_elements(element)
        if is_zero_size or _HIDING_STYLE.search(style):
            hidden.add(element)
        elif _SHOWING_STYLE.search(style):
            hidden.discard(element)
    had_text = False
    for element in hidden:
        # A script reveals a hidden body. A hidden equation is the source of the picture beside it.
        if element.tag not in ("html", "body") and not _holds_only_math(element):
            had_text = had_text or bool(element.text.strip())
            element.extract()
    return had_text


def _holds_only_math(element: Element) -> bool:
    children = get_child_elements(element)
    return (
        len(children) == 1
        and children[0].tag == "math"
        and (children[0].text == element.text.strip())
    )


def _find_hidden_by_style_sheets(page: Document) -> set[Element]:
    """Elements that a top-level rule hides, and that no rule shows under any media query."""
    from turbohtml.cssom import StyleSheet

    sheets = page.select("style:is(:not([media]), [media=all], [media*=screen])")
    css = "\n".join(sheet.text for sheet in sheets)
    if not _HIDING_STYLE.search(css):
        return set()
    rules = StyleSheet(css).rules
    hiding = [rule.selector_text for rule in rules if _HIDING_STYLE.search(rule.style.text)]
    if not (hidden := _select_all(page, hiding)):
        return hidden
    # `StyleSheet` skips at-rules. Flattening them makes every nested rule a top-level one.
    blocks = (block.split("{")[-2:] for block in css.split("}") if "{" in block)
    rules = StyleSheet("".join(f"{selector}{{{body}}}" for selector, body in blocks)).rules
    showing = [rule.selector_text for rule in rules if _SHOWING_STYLE.search(rule.style.text)]
    # A rule for a bare tag, such as "div", never outranks one for a class or an id.
    showing = [selector for selector in showing if re.search(r"[.#\[]", selector)]
    return hidden - _select_all(page, showing) if len(showing) <= _MAX_CSS_RULES else set()


def _select_all(page: Document, selectors: list[str]) -> set[Element]:
    from turbohtml import SelectorSyntaxError

    elements: set[Element] = set()
    for selector in selectors[:_MAX_CSS_RULES]:
        with suppress(SelectorSyntaxError):
            elements.update(page.select(selector))
    return elements


def replace_math(page: Document) -> None:
    """Replace the content of each equation with its LaTeX."""
    page.remove(".katex-html")  # The visual duplicate of the MathML beside it.
    for script in page.select("script[type^='math/tex']"):
        script.tag = "span"
        script.text = f"${script.text}$"
    for math in page.select("math:not(math *)"):
        source = math.select_one("annotation[encoding='application/x-tex']")
        latex = source.text if source else math.attr("alttext") or _convert_mathml(math)
        math.text = f"${' '.join(latex.split())}$"


def _convert_mathml(element: Element) -> str:
    if element.tag.startswith("annotation") or element.tag == "mphantom":
        return ""
    if not (operands := [_convert_mathml(child) for child in get_child_elements(element)]):
        return element.text
    template = _MATH_TEMPLATES.get(element.tag)
    if template and len(operands) == (3 if element.tag in ("msubsup", "munderover") else 2):
        return template.format(*operands)
    if element.tag == "msqrt":
        return rf"\sqrt{{{''.join(operands)}}}"
    return {"mtable": r" \\ ", "mtr": " & "}.get(element.tag, "").join(operands)


def replace_form_controls(page: Document) -> None:
    """Replace each form control with the value that it shows."""
    from turbohtml import Text

    for control in page.select("input, select, textarea"):
        input_type = (control.attr("type") or "").lower()
        if control.tag == "select":
            options = control.select("option[selected]")
            if not options and "multiple" not in control.attrs:
                options = control.select("option")[:1]
            value = ", ".join(option.text for option in options)
        elif control.tag == "textarea":
            value = control.text
        elif input_type in ("checkbox", "radio"):
            value = "[x]" if "checked" in control.attrs else "[ ]"
        else:
            value = "" if input_type in ("hidden", "password") else control.attr("value") or ""
        control.replace_with(Text(f" {value} "))


def number_list_items(page: Document) -> None:
    """Write out the markers that Markdown lists cannot express: letters, numerals, countdowns."""
    from turbohtml import Text

    for ordered_list in page.select("ol[type]:not([type='1']), ol[reversed]"):
        items = get_child_elements(ordered_list, "li")
        step = -1 if "reversed" in ordered_list.attrs else 1
        ordinal = get_integer_attribute(ordered_list, "start", len(items) if step < 0 else 1)
        for item in items:
            ordinal = get_integer_attribute(item, "value", ordinal)
            item.insert(0, Text(f"{format_ordinal(ordinal, ordered_list.attr('type') or '1')}. "))
            ordinal += step
        ordered_list.tag = "ul"
