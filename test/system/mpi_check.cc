// An MPI program that checks every byte it moves. The system tests compile it for each MPI.
// Usage: mpi_check STEP..., where a step is p2p, collectives, one-sided, straggle or forever.
#include <mpi.h>
#include <unistd.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <string_view>
#include <vector>

namespace {

using Words = std::vector<uint32_t>;

// In words: empty, inline, copied, zero-copy and rendezvous messages.
constexpr std::array kLengths = {0, 1, 23, 500, 2051, 20000, 300000};
constexpr int kLongest = kLengths.back();

int rank = 0;
int ranks = 0;

void require(bool holds, const char* what) {
  if (!holds) {
    std::fprintf(stderr, "rank %d: wrong data in %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 3);
  }
}

Words pattern(int length, int from, int to) {
  Words words(length);
  uint32_t state = (from * 1009 + to) * 7919 + length;
  for (uint32_t& word : words) {
    word = state = state * 1664525 + 1013904223;
  }
  return words;
}

int neighbour(int distance) { return (rank + ranks + distance) % ranks; }

void exchange(int length, int distance) {
  const int to = neighbour(distance);
  const int from = neighbour(-distance);
  Words received(length);
  MPI_Sendrecv(pattern(length, rank, to).data(), length, MPI_UINT32_T, to, 0, received.data(), length,
               MPI_UINT32_T, from, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  require(received == pattern(length, from, rank), "MPI_Sendrecv");
}

// MPICH 5.0 hangs in a wildcard receive of a message that UCX already holds, over any transport.
int flood_source() {
#if MPICH_NUMVERSION >= 50000000
  return neighbour(-1);
#else
  return MPI_ANY_SOURCE;
#endif
}

// More messages than any window holds, sent before their receives are posted, must arrive in order.
void flood() {
  constexpr int kMessages = 700;
  std::vector<Words> sent;
  std::vector<MPI_Request> requests(kMessages);
  for (int i = 0; i < kMessages; ++i) {
    const Words& message = sent.emplace_back(pattern(i % 7 == 0 ? i : 2, rank, i));
    const auto send = i % 100 == 0 ? MPI_Issend : MPI_Isend;
    send(message.data(), static_cast<int>(message.size()), MPI_UINT32_T, neighbour(1), 1, MPI_COMM_WORLD,
         &requests[i]);
  }
  for (int i = 0; i < kMessages; ++i) {
    Words received(sent[i].size());
    MPI_Recv(received.data(), static_cast<int>(received.size()), MPI_UINT32_T, flood_source(), 1,
             MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    require(received == pattern(static_cast<int>(received.size()), neighbour(-1), i), "a flood of messages");
  }
  MPI_Waitall(kMessages, requests.data(), MPI_STATUSES_IGNORE);
}

void point_to_point() {
  for (const int length : kLengths) {
    exchange(length, 1);
  }
  for (int distance = 1; distance < ranks; ++distance) {
    exchange(100, distance);
  }
  flood();
}

void all_to_all(int length) {
  Words sent;
  Words expected;
  for (int peer = 0; peer < ranks; ++peer) {
    const Words out = pattern(length, rank, peer);
    const Words in = pattern(length, peer, rank);
    sent.insert(sent.end(), out.begin(), out.end());
    expected.insert(expected.end(), in.begin(), in.end());
  }
  Words received(sent.size());
  MPI_Alltoall(sent.data(), length, MPI_UINT32_T, received.data(), length, MPI_UINT32_T, MPI_COMM_WORLD);
  require(received == expected, "MPI_Alltoall");
}

void collectives() {
  for (const int length : {1, 2051, 50000}) {
    const int root = length % ranks;
    Words words = pattern(length, rank, 0);
    MPI_Bcast(words.data(), length, MPI_UINT32_T, root, MPI_COMM_WORLD);
    require(words == pattern(length, root, 0), "MPI_Bcast");

    words = pattern(length, rank, 1);
    MPI_Allreduce(MPI_IN_PLACE, words.data(), length, MPI_UINT32_T, MPI_BXOR, MPI_COMM_WORLD);
    for (int peer = 0; peer < ranks; ++peer) {
      const Words share = pattern(length, peer, 1);
      for (int i = 0; i < length; ++i) {
        words[i] ^= share[i];
      }
    }
    require(words == Words(length), "MPI_Allreduce");

    all_to_all(length / ranks + 1);
    MPI_Barrier(MPI_COMM_WORLD);
  }
}

void puts_and_gets() {
  Words exposed(kLongest);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(exposed.data(), kLongest * sizeof(uint32_t), sizeof(uint32_t), MPI_INFO_NULL, MPI_COMM_WORLD,
                 &window);
  MPI_Win_fence(0, window);
  for (const int length : {1, 500, kLongest}) {
    const Words sent = pattern(length, rank, 2);
    MPI_Put(sent.data(), length, MPI_UINT32_T, neighbour(1), 0, length, MPI_UINT32_T, window);
    MPI_Win_fence(0, window);
    require(Words(exposed.begin(), exposed.begin() + length) == pattern(length, neighbour(-1), 2), "MPI_Put");

    Words fetched(length);
    MPI_Get(fetched.data(), length, MPI_UINT32_T, neighbour(1), 0, length, MPI_UINT32_T, window);
    MPI_Win_fence(0, window);
    require(fetched == sent, "MPI_Get");
  }
  MPI_Win_free(&window);
}

// All ranks draw tickets from a counter on rank 0, add to a sum there, and race to claim one word.
void atomics() {
  constexpr int64_t kDraws = 5;
  enum Slot { kCounter, kSum, kClaim, kSlots };
  std::vector<int64_t> exposed(kSlots);
  MPI_Win window = MPI_WIN_NULL;
  MPI_Win_create(exposed.data(), kSlots * sizeof(int64_t), sizeof(int64_t), MPI_INFO_NULL, MPI_COMM_WORLD,
                 &window);
  const int64_t zero = 0;
  const int64_t one = 1;
  const int64_t mine = rank + 1;
  int64_t drawn = 0;
  int64_t claimant = 0;
  MPI_Win_lock_all(0, window);
  for (int i = 0; i < kDraws; ++i) {
    int64_t ticket = 0;
    MPI_Fetch_and_op(&one, &ticket, MPI_INT64_T, 0, kCounter, MPI_SUM, window);
    MPI_Win_flush(0, window);
    drawn += ticket;
  }
  MPI_Accumulate(&drawn, 1, MPI_INT64_T, 0, kSum, 1, MPI_INT64_T, MPI_SUM, window);
  MPI_Compare_and_swap(&mine, &zero, &claimant, MPI_INT64_T, 0, kClaim, window);
  MPI_Win_unlock_all(window);

  int winners = claimant == 0 ? 1 : 0;
  MPI_Allreduce(MPI_IN_PLACE, &winners, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
  MPI_Win_free(&window);
  const int64_t tickets = kDraws * ranks;
  require(winners == 1, "MPI_Compare_and_swap");
  require(rank != 0 || (exposed[kCounter] == tickets && exposed[kSum] == tickets * (tickets - 1) / 2),
          "MPI_Fetch_and_op");
}

// The last message goes to a rank that is not looking, from one that is already on its way out.
void straggle() {
  Words words = pattern(10, 0, 1);
  if (rank == 0) {
    MPI_Send(words.data(), 10, MPI_UINT32_T, 1, 2, MPI_COMM_WORLD);
  } else if (rank == 1) {
    usleep(300000);
    Words received(10);
    MPI_Recv(received.data(), 10, MPI_UINT32_T, 0, 2, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    require(received == words, "a late receive");
  }
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  for (const std::string_view step : std::vector(argv + 1, argv + argc)) {
    if (step == "p2p") {
      point_to_point();
    } else if (step == "collectives") {
      collectives();
    } else if (step == "one-sided") {
      puts_and_gets();
      atomics();
    } else if (step == "straggle") {
      straggle();
    } else {
      require(step == "forever", "the command line");
      for (;;) {
        exchange(1, 1);
      }
    }
  }
  MPI_Finalize();
  std::printf("rank %d of %d is done\n", rank, ranks);
}
