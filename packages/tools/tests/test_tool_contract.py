# ruff: noqa: RUF012
import pytest

from agentskit.testing import ToolContractSuite
from agentskit.tools import fetch, filesystem, shell, web_search


class TestFileTools(ToolContractSuite):
    @pytest.fixture(
        autouse=True,
        params=[
            ("read_file", {}),
            ("list_files", {"path": "."}),
            ("grep", {"pattern": "a"}),
            ("write_file", {"content": "b"}),
            ("edit_file", {"old": "a", "new": "b"}),
        ],
        ids=lambda case: case[0],
    )
    def one_of_them(self, request, tmp_path):
        (tmp_path / "a").write_text("a")
        self.root, (self.name, arguments) = tmp_path, request.param
        self.arguments = {"path": "a", **arguments}
        self.failing_arguments = {**arguments, "path": ".env"}

    def make_tool(self):
        return next(one for one in filesystem(self.root, write=True) if one.name == self.name)


class TestShell(ToolContractSuite):
    arguments = {"command": "true"}
    failing_arguments = {"command": "\0"}

    def make_tool(self):
        return shell()


class TestFetch(ToolContractSuite):
    @pytest.fixture(autouse=True)
    def page(self, site, guard):
        site.routes["/"], self.guard = "Hello", guard
        self.arguments = {"url": f"http://site.test:{site.port}/"}
        self.failing_arguments = {"url": f"http://site.test:{site.port}/missing"}

    def make_tool(self):
        return fetch(guard=self.guard)


class TestSearch(ToolContractSuite):
    arguments = {"query": "tea"}
    failing_arguments = {"query": " "}

    @pytest.fixture(autouse=True)
    def engine(self, site):
        site.routes["/search"], self.url = '{"results": [{"url": "https://a.test/"}]}', site.url

    def make_tool(self):
        return web_search("searxng", base_url=self.url)
