import pytest
import typer
from typer.testing import CliRunner

from porag_integrations.cli.evaluation import compare_command, score_command
from porag_integrations.evaluation import load_dataset
from tests.evaluation.samples import FIRMS, hotpot_record, write_json


@pytest.fixture(scope="session")
def hotpot(tmp_path_factory):
    path = tmp_path_factory.mktemp("hotpot") / "dev.json"
    return load_dataset("hotpotqa", write_json(path, [hotpot_record(firm) for firm in FIRMS]))


@pytest.fixture(scope="session")
def run_command():
    app = typer.Typer()
    app.command("score")(score_command)
    app.command("compare")(compare_command)

    def run(*arguments):
        result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return run
