"""Runs the programs of tests/trace under either MPI, on this machine's loopback and memory."""
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
MPIS = ["openmpi", "mpich"]

MPI_ENVIRONMENT = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1", "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo",
    "OMPI_MCA_odls_base_sigkill_timeout": "0", "UCX_TLS": "self,sm",
}


def get_program_path(mpi: str, name: str) -> Path:
    return ROOT / "build/trace" / mpi / "programs" / name


def create_mpirun_command(mpi: str, ranks: int, *words: object) -> list[str]:
    return [f"mpirun.{mpi}", "-n", str(ranks), *map(str, words)]


def create_logger_prefix(mpi: str, directory: Path) -> list[str]:
    """Returns the command prefix that enables the independent log. It precedes any recorder."""
    directory.mkdir()
    return ["env", f"MPI_LOG_FOLDER={directory}", "sh", "-c",
            'LD_PRELOAD="$0 $LD_PRELOAD" exec "$@"', str(get_program_path(mpi, "logger.so"))]
