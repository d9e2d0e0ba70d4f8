"""Operations close to the primitives, and control flow."""
