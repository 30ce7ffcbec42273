// A sample sort in C++: counts that differ for each pair of ranks, and MPI_Finalize in a
// destructor.
#include <mpi.h>

#include <algorithm>
#include <iostream>
#include <numeric>
#include <random>
#include <vector>

namespace
{

struct Session {
    int rank = 0;
    int size = 0;

    Session()
    {
        int provided = 0;
        MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
        MPI_Comm_rank(MPI_COMM_WORLD, &rank);
        MPI_Comm_size(MPI_COMM_WORLD, &size);
    }
    ~Session()
    {
        MPI_Finalize();
    }
};

std::vector<int> offsets(const std::vector<int> &counts)
{
    std::vector<int> sums(counts.size() + 1);
    std::partial_sum(counts.begin(), counts.end(), sums.begin() + 1);
    return sums;
}

std::vector<int> sort_across(std::vector<int> keys, int size)
{
    std::sort(keys.begin(), keys.end());
    std::vector<int> splitters(size), sent(size), received(size);
    MPI_Allgather(&keys[keys.size() / 2], 1, MPI_INT, splitters.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::sort(splitters.begin(), splitters.end());
    for (int key : keys)
        sent[std::upper_bound(splitters.begin() + 1, splitters.end(), key) - splitters.begin() -
             1]++;
    MPI_Alltoall(sent.data(), 1, MPI_INT, received.data(), 1, MPI_INT, MPI_COMM_WORLD);
    const auto from = offsets(sent), to = offsets(received);
    std::vector<int> mine(to.back());
    MPI_Alltoallv(keys.data(), sent.data(), from.data(), MPI_INT, mine.data(), received.data(),
                  to.data(), MPI_INT, MPI_COMM_WORLD);
    std::sort(mine.begin(), mine.end());
    return mine;
}

} // namespace

int main()
{
    const Session mpi;
    std::minstd_rand random(mpi.rank + 1);
    for (int round = 0; round < 3; round++) {
        std::vector<int> keys(100 + 10 * mpi.rank);
        std::generate(keys.begin(), keys.end(), [&] { return random() % 10000; });
        const auto mine = sort_across(keys, mpi.size);
        long first = 0, count = mine.size(), weighted = 0, total = 0;
        MPI_Scan(&count, &first, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        for (int key : mine)
            weighted += key * first++;
        MPI_Reduce(&weighted, &total, 1, MPI_LONG, MPI_SUM, 0, MPI_COMM_WORLD);
        if (mpi.rank == 0)
            std::cout << "round " << round << ": " << total << '\n';
    }
}
