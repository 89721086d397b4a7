"""A tab of the builder's or the inspector's page."""

from pathlib import Path

from playwright.async_api import expect

AXE_PATH = Path(__file__).parents[2] / "packages/builder/page/node_modules/axe-core/axe.min.js"

expect.set_options(timeout=30_000)


class Tab:
    """A browser tab, with the page's parts as a user would name them."""

    def __init__(self, page):
        self.page, self.keys = page, page.keyboard
        self.edges = page.locator(".react-flow__edge")
        self.nodes = page.locator(".react-flow__node")
        self.alert = page.get_by_role("alert")
        self.output = page.get_by_role("region", name="Output").locator("p")

    def field(self, label):
        return self.page.get_by_label(label, exact=True)

    def role(self, role, name):
        return self.page.get_by_role(role, name=name, exact=True)

    def node(self, name):
        return self.role("group", name)

    def card(self, name):
        return self.role("article", name)

    async def click(self, name, role="button"):
        await self.role(role, name).click()

    async def shows(self, text):
        await expect(self.page.get_by_text(text).filter(visible=True).first).to_be_visible()

    async def add_agent(self, name):
        await self.click("Add agent")
        await self.keys.type(name)
        await self.field("Instructions").fill(name)

    async def drag(self, start, end):
        """From the middle of one element to the middle of another, or by (x, y)."""
        await start.hover()
        await self.page.mouse.down()
        box = await (start if isinstance(end, tuple) else end).bounding_box()
        x, y = end if isinstance(end, tuple) else (0, 0)
        x, y = box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y
        await self.page.mouse.move(x, y, steps=4)
        await self.page.mouse.up()

    async def connect(self, source, target):
        await self.drag(self.node(source).locator(".source"), self.node(target).locator(".target"))

    async def run(self, text="go"):
        await self.click("Run…")
        await self.keys.type(text)
        await self.keys.press("Control+Enter")

    async def import_file(self, content):
        file = {"name": "mine.yaml", "mimeType": "application/yaml", "buffer": content}
        await self.page.locator("input[type=file]").set_input_files(file)

    async def list_accessibility_violations(self):
        if not await self.page.evaluate("'axe' in window"):
            await self.page.evaluate(AXE_PATH.read_text("utf-8"))
        report = await self.page.evaluate("axe.run({resultTypes: ['violations']})")
        return [
            (rule["id"], node["html"]) for rule in report["violations"] for node in rule["nodes"]
        ]
