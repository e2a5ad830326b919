#include <gtest/gtest.h>

#include <random>

#include "base/crypto.h"
#include "kernels/crc32c.h"
#include "storage/http/http.h"
#include "storage/local/journal.h"
#include "temporary_folder.h"

namespace tensorferry {
namespace {

std::string noise(size_t bytes) {
  std::mt19937 random(bytes);
  std::string text(bytes, '\0');
  for (char& byte : text) byte = static_cast<char>(random());
  return text;
}

TEST(Crc, SharesOfPartsAddUpToThatOfTheWhole) {
  const std::string text = noise(3'000'001);
  for (const int64_t cut : {0, 1, 255, 65'536, 3'000'000, 3'000'001}) {
    const int64_t rest = std::ssize(text) - cut;
    EXPECT_EQ(crc32c_shift(crc32c(text.data(), cut), rest) ^ crc32c(text.data() + cut, rest),
              crc32c(text.data(), std::ssize(text)));
  }
}

// Interrupted runs have left such lines behind.
TEST(Piece, FormatOneIsStillRead) {
  const Piece piece = Piece::parse("fe966c99,7,4096,3808858755,4_5,0:items:d:data-00001").value();
  EXPECT_EQ(piece.number, 7U);
  EXPECT_EQ(piece.file, "0/items/d/data-00001");
  EXPECT_EQ(piece.offset, 4096);
  EXPECT_EQ(piece.size(), 9);
  EXPECT_EQ(piece.crc, 0xE3069283U);
  EXPECT_EQ(Piece::of(7, piece.file, 4096, {Span("1234", 4), Span("56789", 5)}).format(),
            piece.format());
}

TEST(Piece, ChunksThatEndInTheirCrcAreToldApart) {
  const auto piece_of = [](const char* text) {
    const Span chunk(text, 2);
    return Piece::appended(0, "data", {chunk, Span(&chunk.crc, sizeof chunk.crc)});
  };
  EXPECT_EQ(piece_of("ab").crc, piece_of("cd").crc);
  EXPECT_FALSE(piece_of("ab").has_bytes_of(piece_of("cd")));
  EXPECT_TRUE(Piece::parse(piece_of("ab").format()).value().has_bytes_of(piece_of("ab")));
}

TEST(Piece, NoTornOrChangedLineIsBelieved) {
  const std::string line = Piece::of(12, "model.safetensors", 800, {Span("ab", 2)}).format();
  for (size_t i = 0; i < line.size(); ++i) {
    std::string changed = line;
    changed[i] ^= 1;
    EXPECT_FALSE(Piece::parse(changed)) << changed;
    EXPECT_FALSE(Piece::parse(line.substr(0, i))) << i;
  }
}

TEST(Journal, GoesOnAfterATornLine) {
  const TemporaryFolder folder;
  const Path file = folder.path() / "journal";
  const Piece first = Piece::of(0, "", 0, {Span("ab", 2)});
  write_file(file, first.format() + "\n" + first.format().substr(0, 12));
  Journal(file).add(Piece::of(1, "", 2, {Span("cd", 2)}));
  const std::vector<Piece> pieces = read_journal(file);
  ASSERT_EQ(pieces.size(), 2U);

  write_file(folder.path() / "data", "abcx");
  EXPECT_TRUE(is_stored(pieces[0], folder.path() / "data", true));
  EXPECT_FALSE(is_stored(pieces[1], folder.path() / "data", true));
}

TEST(Url, AnOriginHasItsPortAndNoUser) {
  EXPECT_EQ(origin_of("https://Hub.example/a?b"), "https://hub.example:443");
  EXPECT_EQ(origin_of("https://hub.example@other.example/"), "https://other.example:443");
  EXPECT_EQ(url_encode("a b/é"), "a%20b%2F%C3%A9");
}

TEST(Base64, IsUndoneAtEveryLength) {
  EXPECT_EQ(base64("foob"), "Zm9vYg==");
  for (size_t bytes = 0; bytes < 7; ++bytes)
    EXPECT_EQ(from_base64(base64(noise(bytes))), noise(bytes));
}

}  // namespace
}  // namespace tensorferry
