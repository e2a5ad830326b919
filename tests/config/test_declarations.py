"""The one reader of MaxText's types.py, which the library and the data script share."""

from pathlib import Path

from scripts.maxtext_declarations import declarations

TYPES = """
AXES: list[str] = ["data", "fsdp"]
Ring = Ring
class Kind(str, Enum):
  A = "a"
  B = "b"
class Lora(BaseModel):
  rank: NonNegativeInt = 0
  inner: Lora = Field(default_factory=Lora)
class Base(BaseModel):
  kind: Kind = Kind.A
  rate: None | float = Field(0.5, gt=0.0, le=1)
class MaxTextConfig(Base):
  kind: Kind = Kind.B
  axes: list[str] = Field(default_factory=lambda: copy.deepcopy(AXES))
  lora: Lora = Field(default_factory=Lora)
  strange: Ring = compute()
  required: int = Field(...)
  def derive(self):
    if self.remat_policy == "custom":
      tensors = ["context", "mlpwo"]
"""


def test_types_and_defaults_are_read_and_never_guessed(tmp_path: Path) -> None:
    (tmp_path / "types.py").write_text(TYPES)
    found = declarations(tmp_path)
    assert found["train"]["fields"] == {
        "kind": {"type": "{a,b}", "default": "b"},
        "rate": {"type": "null|float>0.0<=1", "default": 0.5},
        "axes": {"type": "list[str]", "default": ["data", "fsdp"]},
        "lora": {"type": "section", "default": {}},
        "lora.rank": {"type": "int>=0", "default": 0},
        "lora.inner": {"type": "section", "default": {}},
        "strange": {},
        "required": {"type": "int"},
    }
    assert found["train"]["remat_tensors"] == ["context", "mlpwo"]
    assert found["rl"] == {"fields": {}, "remat_tensors": []}
