#pragma once

inline void Settle() { AscendC::PipeBarrier<PIPE_ALL>(); }
