"""Operations on stored jobs, for blocking and asyncio callers alike."""
