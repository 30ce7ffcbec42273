/* Locates MPI in the process. The recording library is not linked to MPI, since mpirun, ssh and
 * shells also load it. */
#pragma once

/* Binds this library's references to the loaded MPI, even one loaded by dlopen(), as in Python.
 * Call it before using MPI, and from a different function. Exits the process if that is the wrong
 * MPI. */
void linking_bind_mpi(void);

/* Fortran bindings call PMPI_ functions, bypassing the wrappers. This rebinds them to the wrappers,
 * so that each call is recorded once, with its arguments already converted. */
void linking_redirect_fortran(void);

/* Returns the function `name` of another library. Exits the process if there is none. */
void *linking_require(const char *name);

/* Returns a call site in the form that addr2line accepts: "program+0x1a2b". */
char *linking_format_site(const void *address);

bool linking_is_within_mpi(const void *address);

/* Returns a string such as "Open MPI v4.1.4". */
char *linking_get_mpi_version(void);
