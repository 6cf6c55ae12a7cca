// The vendor's CPU build takes its launch from here. opvet's is in opvet/direct/launch.h.
#pragma once
