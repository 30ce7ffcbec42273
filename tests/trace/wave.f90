! A wave on a ring of ranks, through Fortran's bindings, with the arguments that they spell in their
! own way: MPI_IN_PLACE, MPI_STATUS_IGNORE, logicals, and indices that count from 1.
program wave
  use mpi
  implicit none
  integer, parameter :: cells = 12, steps = 20
  double precision :: height(0:cells + 1), speed(cells), peak
  integer :: rank, ranks, ring, half, left, right, step, which, i, ierr
  integer :: requests(4), status(MPI_STATUS_SIZE), token(2), total(2)

  call MPI_Init(ierr)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, ierr)
  call MPI_Cart_create(MPI_COMM_WORLD, 1, [ranks], [.true.], .false., ring, ierr)
  call MPI_Comm_rank(ring, rank, ierr)
  call MPI_Cart_shift(ring, 0, 1, left, right, ierr)
  height = rank
  speed = 0
  call MPI_Bcast(speed, cells, MPI_DOUBLE_PRECISION, 0, ring, ierr)

  do step = 1, steps
    call MPI_Irecv(height(0), 1, MPI_DOUBLE_PRECISION, left, 1, ring, requests(1), ierr)
    call MPI_Irecv(height(cells + 1), 1, MPI_DOUBLE_PRECISION, MPI_ANY_SOURCE, 2 + step, ring, &
                   requests(2), ierr)
    call MPI_Isend(height(cells), 1, MPI_DOUBLE_PRECISION, right, 1, ring, requests(3), ierr)
    call MPI_Isend(height(1), 1, MPI_DOUBLE_PRECISION, left, 2 + step, ring, requests(4), ierr)
    if (mod(step, 5) == 0) then
      do i = 1, 4
        call MPI_Waitany(4, requests, which, status, ierr)
        if (which == 2 .and. status(MPI_SOURCE) /= right) error stop 'a wrong status'
      end do
    else
      call MPI_Waitall(4, requests, MPI_STATUSES_IGNORE, ierr)
    end if
    speed = speed + (height(0:cells - 1) - 2 * height(1:cells) + height(2:cells + 1)) / 4
    height(1:cells) = height(1:cells) + speed
  end do

  peak = maxval(height)
  call MPI_Allreduce(MPI_IN_PLACE, peak, 1, MPI_DOUBLE_PRECISION, MPI_MAX, ring, ierr)
  token = rank
  call MPI_Sendrecv_replace(token, 2, MPI_INTEGER, right, 0, left, 0, ring, MPI_STATUS_IGNORE, ierr)
  call MPI_Comm_split(ring, mod(rank, 2), -rank, half, ierr)
  call MPI_Allreduce(token, total, 2, MPI_INTEGER, MPI_SUM, half, ierr)
  if (rank == 0) print '(a, es24.16, a, i0)', 'peak', peak, ', tokens ', total(1)
  call MPI_Comm_free(half, ierr)
  call MPI_Barrier(ring, ierr)
  call MPI_Comm_free(ring, ierr)
  call MPI_Finalize(ierr)
end program wave
