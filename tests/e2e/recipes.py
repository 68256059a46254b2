"""The recipes of docs/recipes.md, laid out as a job that workers/recipe_job.py completes."""

import re
import shlex
import shutil
from dataclasses import dataclass
from pathlib import Path

E2E = Path(__file__).resolve().parent
PAGE = E2E.parents[1] / "docs/recipes.md"
STEPS = 500


def code_blocks(heading: str, language: str) -> list[str]:
    section = PAGE.read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"^```{language}\n(.*?)^```", section, re.MULTILINE | re.DOTALL)


@dataclass(frozen=True)
class Recipe:
    name: str  # of its function in recipe_job.py
    heading: str
    environment: str = "torch"

    @property
    def line(self) -> list[str]:
        (line,) = code_blocks(self.heading, "sh")
        return shlex.split(line.replace("\\\n", ""))

    @property
    def after_keep_alive(self) -> list[str]:
        return self.line[self.line.index("--keep-alive") + 1 :]

    def lay_out(self, directory: Path) -> "RecipeJob":
        """Makes `python train.py` run this recipe in `directory`."""
        directory.mkdir(exist_ok=True)
        code = code_blocks("Agreeing on a stop", "python") + code_blocks(self.heading, "python")
        (directory / "recipe.py").write_text("\n".join(code))
        for name in ("recipe_job.py", "disturbances.py"):
            shutil.copy(E2E / "workers" / name, directory)
        (directory / "train.py").write_text(f"import recipe_job\nrecipe_job.{self.name}()\n")
        return RecipeJob(directory)


@dataclass(frozen=True)
class RecipeJob:
    """Steers workers/disturbances.py, and reads what the job leaves."""

    directory: Path

    def order(self, *disturbances: str) -> None:
        for name in disturbances:
            (self.directory / name).touch()

    def cancel(self, disturbance: str) -> None:
        (self.directory / disturbance).unlink()

    def has(self, name: str) -> bool:
        return (self.directory / name).exists()

    def steps(self) -> list[int]:
        """Each step that rank 0 has begun, over all attempts."""
        path = self.directory / "steps"
        return [int(step) for step in path.read_text().split()] if path.exists() else []

    def repeated_steps(self) -> int:
        return len(self.steps()) - len(set(self.steps()))

    def weights(self) -> str:
        return (self.directory / "weights").read_text()

    def set_aside(self) -> list[str]:
        return [path.name for path in self.directory.glob("out/torn-*")]


TRAINER = Recipe("trainer", "Hugging Face Trainer")
LIGHTNING = Recipe("lightning", "Lightning")
ACCELERATE = Recipe("accelerate", "Accelerate")
DEEPSPEED = Recipe("deepspeed", "DeepSpeed")
ORBAX = Recipe("orbax", "JAX with Orbax", "tensorflow")
KERAS = Recipe("keras", "Keras", "tensorflow")
