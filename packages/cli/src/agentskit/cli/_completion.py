"""`agentskit completion`, and the values that Tab offers. None runs user code or the network."""

from pathlib import Path
from typing import TYPE_CHECKING

import click

from ._skills import built_in_skills

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Click's own script takes bash's words, which break at the colon of `provider:model`. This one
# sends the line up to the cursor, and trims from each answer what bash will not replace.
_BASH = r"""_agentskit() {
    local line=${COMP_LINE:0:COMP_POINT} type value
    local word=${line##* }
    word=${word#--*=}
    [[ $line == *' ' ]] && line+="''"
    COMPREPLY=()
    while IFS=, read -r type value; do
        case $type in
            dir) compopt -o dirnames ;;
            file) compopt -o default ;;
            plain)
                COMPREPLY+=("${value#"${word%"$2"}"}")
                [[ $value == *: ]] && compopt -o nospace ;;
        esac
    done < <(env COMP_WORDS="$line" COMP_CWORD=-1 _AGENTSKIT_COMPLETE=bash_complete "$1")
    return 0
}
complete -F _agentskit agentskit
"""


@click.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish", "powershell"]))
@click.pass_context
def command(context: click.Context, shell: str) -> None:
    """Print the script that makes Tab complete commands.

    \b
    Add one line to your shell's start-up file:
      bash        eval "$(agentskit completion bash)"
      zsh         eval "$(agentskit completion zsh)"    # after compinit
      fish        agentskit completion fish | source
      powershell  agentskit completion powershell | Out-String | Invoke-Expression
    """
    from click.shell_completion import shell_complete

    if shell == "bash":
        click.echo(_BASH.encode(), nl=False)
    else:
        root = context.find_root().command
        shell_complete(root, {}, "agentskit", "_AGENTSKIT_COMPLETE", f"{shell}_source")


def complete_model(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """Each provider, and after its colon the model that it has by default."""
    from agentskit.adapters import providers

    if ":" in typed:
        names = [f"{p.name}:{p.default_model}" for p in providers() if p.default_model]
    else:
        names = ["local", *(f"{p.name}:" for p in providers())]
    return sorted(name for name in names if name.startswith(typed))


def complete_object(_context: click.Context, _option: click.Parameter, typed: str) -> list[str]:
    """The modules in the current folder and its `src`, and after a colon their variables."""
    import ast

    modules = {
        ".".join(path.relative_to(root).with_suffix("").parts): path
        for root, pattern in [(Path("src"), "*/[!_]*.py"), (Path(), "[!_]*.py")]
        for path in root.glob(pattern)
    }
    module, colon, _ = typed.partition(":")
    if not colon:
        names = [f"{name}:" for name in modules if name.replace(".", "_").isidentifier()]
    else:
        try:
            statements = ast.parse(modules[module].read_bytes()).body
        except KeyError, OSError, SyntaxError, ValueError:
            return []
        names = [
            f"{module}:{node.id}"
            for statement in statements
            if isinstance(statement, ast.Assign | ast.AnnAssign)
            for node in ast.iter_child_nodes(statement)
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store)
        ]
    return sorted({name for name in names if name.startswith(typed)})


def complete_skill(
    _context: click.Context, _option: click.Parameter, typed: str
) -> list[CompletionItem[str]]:
    """The built-in skills, or folders if none fits."""
    from click.shell_completion import CompletionItem

    fitting = [CompletionItem(name) for name in built_in_skills() if name.startswith(typed)]
    return fitting or [CompletionItem(typed, type="dir")]
